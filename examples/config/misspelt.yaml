# Invalid on purpose: the plugin's name is misspelt.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: batch
    plugins:
      score:
        enabled: [{name: TightPak}]
