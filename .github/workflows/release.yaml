# Publishes the image, for amd64 and arm64, and the chart as an OCI package, when a tag such as v0.2.0 is pushed.
#
# It needs the repository variables REGISTRY, as in HOST/OWNER, and REGISTRY_USER, and the secret REGISTRY_PASSWORD.
name: release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+*"]

permissions:
  contents: read

env:
  REGISTRY: ${{ vars.REGISTRY }}
  REGISTRY_USER: ${{ vars.REGISTRY_USER }}

jobs:
  image:
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
      - name: Check that the tag is the version of the chart and of the crate
        run: |
          grep -qxF "appVersion: \"${GITHUB_REF_NAME#v}\"" charts/berth/Chart.yaml
          grep -qxF "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - name: Build the image, and run it once
        run: |
          rustup update --no-self-update stable
          hack/image "$REGISTRY/berth:${GITHUB_REF_NAME#v}-$ARCH"
          docker run --rm "$REGISTRY/berth:${GITHUB_REF_NAME#v}-$ARCH" validate
      - name: Push the image
        env:
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          docker login "${REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"
          docker push "$REGISTRY/berth:${GITHUB_REF_NAME#v}-$ARCH"

  publish:
    needs: image
    runs-on: ubuntu-24.04
    env:
      REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
    steps:
      - uses: actions/checkout@v4
      - name: Push one name for both architectures
        run: |
          image=$REGISTRY/berth:${GITHUB_REF_NAME#v}
          docker login "${REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
      - name: Push the chart, with that image as its default
        run: |
          yq --inplace '.image.repository = strenv(REGISTRY) + "/berth"' charts/berth/values.yaml
          helm package charts/berth --version "${GITHUB_REF_NAME#v}"
          helm registry login "${REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"
          helm push "berth-${GITHUB_REF_NAME#v}.tgz" "oci://$REGISTRY/charts"
