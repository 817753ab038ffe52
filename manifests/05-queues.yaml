# Generated from charts/berth by hack/manifests.
# Generated from the types in src/wire by hack/crds.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: queues.berth.dev
spec:
  group: berth.dev
  names:
    kind: Queue
    listKind: QueueList
    plural: queues
    shortNames:
    - bq
    singular: queue
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.parent
      name: Parent
      type: string
    - jsonPath: .spec.weight
      name: Weight
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.summary.share
      name: Share
      type: string
    - jsonPath: .status.summary.used
      name: Used
      type: string
    - jsonPath: .status.summary.pendingPods
      name: Pending
      type: integer
    - jsonPath: .status.summary.price
      name: Price
      type: string
    - jsonPath: .status.summary.bought
      name: Bought
      type: string
    - jsonPath: .status.account.balance
      name: Balance
      type: string
    - jsonPath: .status.account.spent
      name: Spent
      type: string
    - jsonPath: .spec.namespaces
      name: Namespaces
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Problem
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A share of the cluster, for the pods of some namespaces or for the queues below
          it. Pods that no Queue takes are in the implicit queue "default". It has no
          object unless you create one, so `kubectl get queues.berth.dev` does not list it.
        properties:
          metadata:
            properties:
              name:
                maxLength: 63
                type: string
            type: object
          spec:
            default: {}
            properties:
              budget:
                description: >-
                  All the credit that it has ever been granted, to spend in its parent's market.
                  Quote a decimal.
                maximum: 999999999999
                minimum: 0
                pattern: ^[0-9]{1,12}(\.[0-9]{1,6})?$
                x-kubernetes-int-or-string: true
              fairShare:
                description: Makes its children's past use count in their order and their entitlements.
                properties:
                  halfLife:
                    description: The time after which use counts half as much.
                    maxLength: 20
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 1s to 8760h
                      rule: duration(self) >= duration('1s') && duration(self) <= duration('8760h')
                required:
                - halfLife
                type: object
              market:
                description: >-
                  Sells its capacity to its children, whose Bids then take the place of their
                  weights.
                properties:
                  grace:
                    default: 10s
                    description: How long a buyer waits before it evicts the pods of those that it has outbid.
                    maxLength: 20
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 0s to 24h
                      rule: duration(self) >= duration('0s') && duration(self) <= duration('24h')
                  interval:
                    default: 20s
                    description: The time that a rate is for, and how often buyers are billed.
                    maxLength: 20
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 100ms to 24h
                      rule: duration(self) >= duration('100ms') && duration(self) <= duration('24h')
                  slot:
                    additionalProperties:
                      maxLength: 40
                      minimum: 1
                      pattern: >-
                        ^\+?([0-9]*[1-9][0-9]*(\.[0-9]*)?|[0-9]*\.[0-9]*[1-9][0-9]*)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                      x-kubernetes-int-or-string: true
                    default:
                      cpu: "1"
                      memory: 4Gi
                    description: The unit that is sold, by resource.
                    minProperties: 1
                    type: object
                type: object
              maxDriverPercent:
                description: >-
                  How much of its limit, or else of a pool, its driver pods may use. The first
                  always starts.
                maximum: 100
                minimum: 1
                type: integer
              maxUserPercent:
                description: How much of its limit, or else of a pool, one namespace may use.
                maximum: 100
                minimum: 1
                type: integer
              minRuntime:
                description: >-
                  How long its pods, and those of the queues below it, run before they can be
                  reclaimed or preempted.
                maxLength: 20
                type: string
                x-kubernetes-validations:
                - message: must be a duration from 0s to 8760h
                  rule: duration(self) >= duration('0s') && duration(self) <= duration('8760h')
              namespaces:
                description: The namespaces whose pods may join it. Only a queue with no children takes pods.
                items:
                  maxLength: 63
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                  type: string
                maxItems: 10000
                type: array
              overrideBudgetsAfter:
                description: >-
                  How long work within its guarantee waits before it reclaims borrowed pods in
                  spite of their disruption budgets.
                maxLength: 20
                type: string
                x-kubernetes-validations:
                - message: must be a duration from 0s to 8760h
                  rule: duration(self) >= duration('0s') && duration(self) <= duration('8760h')
              parent:
                description: >-
                  The queue that this one shares with its siblings. With none, it shares the
                  cluster.
                maxLength: 63
                type: string
              pools:
                additionalProperties:
                  properties:
                    guaranteed:
                      additionalProperties:
                        maxLength: 40
                        minimum: 0
                        pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                        x-kubernetes-int-or-string: true
                      description: What it can always take back, by resource.
                      type: object
                    max:
                      additionalProperties:
                        maxLength: 40
                        minimum: 0
                        pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                        x-kubernetes-int-or-string: true
                      description: What it may use at most, by resource.
                      type: object
                  type: object
                description: >-
                  Guarantees and limits, by the name of a node pool. Unlabelled nodes are the
                  pool "default".
                maxProperties: 1000
                type: object
              reclaimable:
                description: >-
                  If false, it and the queues below it stay within its guarantee, and none of
                  their pods is evicted.
                type: boolean
              weight:
                default: 1
                description: Its fair share, in proportion to its siblings' weights.
                maximum: 1000000
                minimum: 1
                type: integer
            type: object
          status:
            default: {}
            properties:
              account:
                description: For a buyer.
                properties:
                  balance:
                    type: string
                  charge:
                    type: string
                  pools:
                    additionalProperties:
                      properties:
                        charge:
                          type: string
                        slotsBought:
                          type: number
                        slotsUsed:
                          type: number
                      type: object
                    description: >-
                      By the name of a node pool. The charge is worked out for each, and the fields
                      above are the sums.
                    type: object
                  price:
                    type: string
                  rate:
                    type: string
                  share:
                    type: number
                  slotsBought:
                    type: number
                  slotsUsed:
                    type: number
                  spent:
                    type: string
                  state:
                    type: string
                type: object
              applications:
                description: The 20 with the largest shares.
                items:
                  properties:
                    name:
                      type: string
                    pools:
                      additionalProperties:
                        properties:
                          drivers:
                            additionalProperties:
                              type: string
                            type: object
                          headroom:
                            additionalProperties:
                              type: string
                            type: object
                          pending:
                            additionalProperties:
                              type: string
                            type: object
                          reserved:
                            additionalProperties:
                              type: string
                            type: object
                          share:
                            type: number
                          used:
                            additionalProperties:
                              type: string
                            type: object
                        type: object
                      description: By the name of a node pool.
                      type: object
                  type: object
                type: array
              billing:
                description: >-
                  The record of what a buyer has paid. Nothing else holds it, so back it up with
                  the object.
                properties:
                  billedUntil:
                    format: date-time
                    type: string
                  spent:
                    pattern: ^[0-9]{1,12}(\.[0-9]{1,6})?$
                    type: string
                type: object
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  type: object
                type: array
              market:
                description: For a seller.
                properties:
                  pools:
                    additionalProperties:
                      type: number
                    description: The slots on sale, by the name of a node pool.
                    type: object
                  price:
                    type: string
                  slots:
                    type: number
                type: object
              observedGeneration:
                format: int64
                type: integer
              pastUse:
                description: >-
                  For a child of a queue with fairShare. Nothing else holds it, so back it up
                  with the object.
                properties:
                  asOf:
                    format: date-time
                    type: string
                  pools:
                    additionalProperties:
                      additionalProperties:
                        type: number
                      type: object
                    description: >-
                      By pool and resource, the average use in cores, bytes or units. Use counts half
                      as much after each half-life.
                    type: object
                type: object
              pools:
                additionalProperties:
                  properties:
                    drivers:
                      additionalProperties:
                        type: string
                      type: object
                    headroom:
                      additionalProperties:
                        type: string
                      type: object
                    pending:
                      additionalProperties:
                        type: string
                      type: object
                    reserved:
                      additionalProperties:
                        type: string
                      type: object
                    share:
                      type: number
                    used:
                      additionalProperties:
                        type: string
                      type: object
                  type: object
                description: By the name of a node pool.
                type: object
              summary:
                description: Over all pools, for people to read.
                properties:
                  bought:
                    type: string
                  pendingPods:
                    type: integer
                  price:
                    type: string
                  share:
                    type: string
                  used:
                    type: string
                type: object
              users:
                description: The 20 with the largest shares.
                items:
                  properties:
                    name:
                      type: string
                    pools:
                      additionalProperties:
                        properties:
                          drivers:
                            additionalProperties:
                              type: string
                            type: object
                          headroom:
                            additionalProperties:
                              type: string
                            type: object
                          pending:
                            additionalProperties:
                              type: string
                            type: object
                          reserved:
                            additionalProperties:
                              type: string
                            type: object
                          share:
                            type: number
                          used:
                            additionalProperties:
                              type: string
                            type: object
                        type: object
                      description: By the name of a node pool.
                      type: object
                  type: object
                type: array
            type: object
        type: object
        x-kubernetes-validations:
        - message: a queue cannot be its own parent
          rule: "!has(self.spec) || !has(self.spec.parent) || self.spec.parent != self.metadata.name"
    served: true
    storage: true
    subresources:
      status: {}
