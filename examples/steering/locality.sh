#!/bin/sh
# An ExternalScore command: prints how much of a pod's data is on a node, by a table like locality.txt.
#
#   locality.sh TABLE NAMESPACE/POD NODE
set -eu

found=0
while read -r prefix node score || [ -n "$prefix" ]; do
  case $2 in
    "$prefix"*) if [ "$node" = "$3" ]; then found=$score; fi ;;
  esac
done <"$1"
echo "$found"
