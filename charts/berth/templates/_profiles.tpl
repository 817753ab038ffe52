{{/* The "profiles" value, under the key "profiles", with what the values "consolidation" and "prices" add to it. */}}
{{- define "berth.profiles" -}}
{{- $profiles := deepCopy .Values.profiles }}
{{- $consolidation := .Values.consolidation | default dict }}
{{- if or $consolidation.enabled .Values.prices }}
  {{- $name := $consolidation.profile | default "berth-pack" }}
  {{- $profile := dict }}
  {{- range $profiles }}
    {{- if eq .schedulerName $name }}{{ $profile = . }}{{ end }}
  {{- end }}
  {{- if not $profile }}
    {{- fail (printf "consolidation.profile: no profile is named %q, so consolidation and prices have nowhere to go" $name) }}
  {{- end }}
  {{- $configs := $profile.pluginConfig | default list }}
  {{- $byName := dict }}
  {{- range $configs }}{{ $_ := set $byName .name . }}{{ end }}

  {{- if $consolidation.enabled }}
    {{- if hasKey $byName "Consolidation" }}
      {{- fail (printf "consolidation.enabled: the profile %q configures Consolidation itself; move its args to consolidation.args, or set rbac.moves instead" $name) }}
    {{- end }}
    {{- $plugins := $profile.plugins | default dict }}
    {{- $multiPoint := $plugins.multiPoint | default dict }}
    {{- $enabled := append ($multiPoint.enabled | default list) (dict "name" "Consolidation") | uniq }}
    {{- $_ := set $profile "plugins" (set $plugins "multiPoint" (set $multiPoint "enabled" $enabled)) }}
    {{- $args := merge (deepCopy ($consolidation.args | default dict)) (dict "dryRun" false) }}
    {{- $configs = append $configs (dict "name" "Consolidation" "args" $args) }}
  {{- end }}

  {{- with .Values.prices }}
    {{- $tightPack := $byName.TightPack | default (dict "name" "TightPack") }}
    {{- $args := $tightPack.args | default dict }}
    {{- if hasKey $args "prices" }}
      {{- fail (printf "prices: the profile %q gives TightPack prices too; keep one of the two" $name) }}
    {{- end }}
    {{- $_ := set $tightPack "args" (set $args "prices" .) }}
    {{- if not (hasKey $byName "TightPack") }}{{ $configs = append $configs $tightPack }}{{ end }}
  {{- end }}
  {{- $_ := set $profile "pluginConfig" $configs }}
{{- end }}
{{- dict "profiles" $profiles | toJson }}
{{- end }}
