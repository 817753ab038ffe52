# Generated from charts/berth by hack/manifests.
# Generated from the types in src/wire by hack/crds.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: bids.berth.dev
spec:
  group: berth.dev
  names:
    kind: Bid
    listKind: BidList
    plural: bids
    singular: bid
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.queue
      name: Queue
      type: string
    - jsonPath: .spec.rate
      name: Rate
      type: string
    - jsonPath: .status.account.state
      name: State
      type: string
    - jsonPath: .status.account.price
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
    - jsonPath: .status.problem
      name: Problem
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          The rate at which a queue spends its budget. It counts only from a namespace
          that the queue lists.
        properties:
          spec:
            properties:
              queue:
                description: A queue whose parent has a market.
                maxLength: 63
                minLength: 1
                type: string
              rate:
                description: Credits for each slot for each interval. Quote a decimal.
                maximum: 999999
                minimum: 0
                pattern: ^[0-9]{1,6}(\.[0-9]{1,6})?$
                x-kubernetes-int-or-string: true
            required:
            - queue
            - rate
            type: object
          status:
            default: {}
            properties:
              account:
                description: A copy of the queue's.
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
              observedGeneration:
                format: int64
                type: integer
              problem:
                description: Why the bid does not count.
                type: string
              summary:
                description: For people to read.
                properties:
                  bought:
                    type: string
                type: object
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
