{{/*
Takes a table and overrides, and changes the table in place. Tables are merged, and null removes a
key. Containers, variables, volumes and ports are matched by name, and mounts by path. Any other
value replaces the old one.
*/}}
{{- define "seqserve.merge" -}}
{{- $base := first . -}}
{{- $identities := dict "containers" "name" "env" "name" "volumes" "name" "ports" "name" "volumeMounts" "mountPath" -}}
{{- range $key, $new := last . -}}
  {{- $old := get $base $key -}}
  {{- $identity := get $identities $key -}}
  {{- if kindIs "invalid" $new -}}
    {{- $_ := unset $base $key -}}
  {{- else if and (kindIs "map" $old) (kindIs "map" $new) -}}
    {{- include "seqserve.merge" (list $old $new) -}}
    {{- /* Kubernetes refuses an object that has two of its alternatives. */ -}}
    {{- if eq (toString $new.type) "Recreate" }}{{ $_ := unset $old "rollingUpdate" }}{{ end -}}
    {{- if or $new.exec $new.tcpSocket $new.grpc }}{{ $_ := unset $old "httpGet" }}{{ end -}}
    {{- if or $new.sleep $new.httpGet }}{{ $_ := unset $old "exec" }}{{ end -}}
  {{- else if and $identity (kindIs "slice" $old) (kindIs "slice" $new) -}}
    {{- range $entry := $new -}}
      {{- $same := dict -}}
      {{- range $old }}{{ if eq (get . $identity) (get $entry $identity) }}{{ $same = . }}{{ end }}{{ end -}}
      {{- if not $same -}}
        {{- $old = append $old $entry -}}
      {{- else -}}
        {{- if has $key (list "env" "volumes") }}{{ range keys $same }}{{ $_ := unset $same . }}{{ end }}{{ end -}}
        {{- include "seqserve.merge" (list $same $entry) -}}
      {{- end -}}
    {{- end -}}
    {{- $_ := set $base $key $old -}}
  {{- else -}}
    {{- $_ := set $base $key $new -}}
  {{- end -}}
{{- end -}}
{{- end }}
