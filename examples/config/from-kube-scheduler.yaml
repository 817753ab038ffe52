# Written for kube-scheduler. berth loads it, and warns of the settings that it does not follow.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
percentageOfNodesToScore: 30
leaderElection: {resourceNamespace: kube-system, resourceName: kube-scheduler}
profiles:
  - schedulerName: batch
