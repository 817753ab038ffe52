# Helm values that run a hook beside berth. The image is yours: examples/hook_server.rs, say, with its table.
sidecars:
  - name: hook
    image: example.com/hook-server:1
    args: ["127.0.0.1:8080", /locality.txt]
profiles:
  - schedulerName: berth-local
    plugins:
      score:
        enabled: [{name: ExternalScore, weight: 5}]
    pluginConfig:
      - name: ExternalScore
        args: {url: "http://127.0.0.1:8080/score"}
