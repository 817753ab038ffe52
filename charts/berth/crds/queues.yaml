apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: queues.berth.dev
spec:
  group: berth.dev
  scope: Cluster
  names: {kind: Queue, listKind: QueueList, plural: queues, singular: queue, shortNames: [bq]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Parent, type: string, jsonPath: .spec.parent}
        - {name: Weight, type: integer, jsonPath: .spec.weight}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Share, type: string, jsonPath: .status.summary.share}
        - {name: Used, type: string, jsonPath: .status.summary.used}
        - {name: Pending, type: integer, jsonPath: .status.summary.pendingPods}
        - {name: Price, type: string, jsonPath: .status.summary.price}
        - {name: Bought, type: string, jsonPath: .status.summary.bought}
        - {name: Balance, type: string, jsonPath: .status.account.balance}
        - {name: Spent, type: string, jsonPath: .status.account.spent}
        - {name: Namespaces, type: string, jsonPath: .spec.namespaces, priority: 1}
        - {name: Problem, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].message', priority: 1}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: A share of the cluster, for the pods of some namespaces or for the queues below it.
          type: object
          x-kubernetes-validations:
            - rule: "!has(self.spec) || !has(self.spec.parent) || self.spec.parent != self.metadata.name"
              message: a queue cannot be its own parent
          properties:
            metadata:
              type: object
              properties:
                # Pods name it in a label.
                name: {type: string, maxLength: 63}
            spec:
              type: object
              default: {}
              properties:
                parent:
                  description: The queue that this one shares with its siblings. With none, it shares the cluster.
                  type: string
                  maxLength: 63
                weight:
                  description: Its fair share, in proportion to its siblings' weights.
                  type: integer
                  default: 1
                  minimum: 1
                  maximum: 1000000
                namespaces:
                  description: The namespaces whose pods may join it. Only a queue with no children takes pods.
                  type: array
                  maxItems: 10000
                  items: {type: string, maxLength: 63, pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?$'}
                pools:
                  description: Guarantees and limits, by the name of a node pool. Unlabelled nodes are the pool "default".
                  type: object
                  maxProperties: 1000
                  additionalProperties:
                    type: object
                    properties:
                      guaranteed:
                        description: What it can always take back, by resource.
                        type: object
                        additionalProperties:
                          x-kubernetes-int-or-string: true
                          minimum: 0
                          maxLength: 40
                          pattern: '^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$'
                      max:
                        description: What it may use at most, by resource.
                        type: object
                        additionalProperties:
                          x-kubernetes-int-or-string: true
                          minimum: 0
                          maxLength: 40
                          pattern: '^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$'
                maxDriverPercent:
                  description: How much of its limit, or else of a pool, its driver pods may use. The first always starts.
                  type: integer
                  minimum: 1
                  maximum: 100
                maxUserPercent:
                  description: How much of its limit, or else of a pool, one namespace may use.
                  type: integer
                  minimum: 1
                  maximum: 100
                market:
                  description: Sells its capacity to its children, whose Bids then take the place of their weights.
                  type: object
                  properties:
                    interval:
                      description: The time that a rate is for, and how often buyers are billed.
                      type: string
                      default: 20s
                      maxLength: 20
                      x-kubernetes-validations:
                        - rule: duration(self) >= duration('100ms') && duration(self) <= duration('24h')
                          message: must be a duration from 100ms to 24h
                    grace:
                      description: How long a buyer waits before it evicts the pods of those that it has outbid.
                      type: string
                      default: 10s
                      maxLength: 20
                      x-kubernetes-validations:
                        - rule: duration(self) >= duration('0s') && duration(self) <= duration('24h')
                          message: must be a duration from 0s to 24h
                    slot:
                      description: The unit that is sold, by resource.
                      type: object
                      default: {cpu: "1", memory: 4Gi}
                      minProperties: 1
                      additionalProperties:
                        x-kubernetes-int-or-string: true
                        minimum: 1
                        maxLength: 40
                        pattern: '^\+?([0-9]*[1-9][0-9]*(\.[0-9]*)?|[0-9]*\.[0-9]*[1-9][0-9]*)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$'
                budget:
                  description: All the credit that it has ever been granted, to spend in its parent's market. Quote a decimal.
                  x-kubernetes-int-or-string: true
                  minimum: 0
                  maximum: 999999999999
                  pattern: '^[0-9]{1,12}(\.[0-9]{1,6})?$'
            status:
              type: object
              default: {}
              properties:
                billing:
                  description: The record of what a buyer has paid. Nothing else holds it, so back it up with the object.
                  type: object
                  properties:
                    spent: {type: string, pattern: '^[0-9]{1,12}(\.[0-9]{1,6})?$'}
                    billedUntil: {type: string, format: date-time}
                market:
                  description: For a seller.
                  type: object
                  properties:
                    price: {type: string}
                    slots: {type: number}
                account:
                  description: For a buyer.
                  type: object
                  properties:
                    state: {type: string}
                    rate: {type: string}
                    price: {type: string}
                    share: {type: number}
                    slotsUsed: {type: number}
                    slotsBought: {type: number}
                    charge: {type: string}
                    balance: {type: string}
                    spent: {type: string}
                observedGeneration: {type: integer, format: int64}
                conditions:
                  type: array
                  items:
                    type: object
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      lastTransitionTime: {type: string, format: date-time}
                summary:
                  description: Over all pools, for people to read.
                  type: object
                  properties:
                    used: {type: string}
                    pendingPods: {type: integer}
                    share: {type: string}
                    price: {type: string}
                    bought: {type: string}
                pools: &pools
                  description: By the name of a node pool.
                  type: object
                  additionalProperties:
                    type: object
                    properties:
                      used: &amounts {type: object, additionalProperties: {type: string}}
                      drivers: *amounts
                      reserved: *amounts
                      pending: *amounts
                      headroom: *amounts
                      share: {type: number}
                users: &members
                  description: The 20 with the largest shares.
                  type: array
                  items:
                    type: object
                    properties:
                      name: {type: string}
                      pools: *pools
                applications: *members
