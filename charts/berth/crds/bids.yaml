apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: bids.berth.dev
spec:
  group: berth.dev
  scope: Namespaced
  names: {kind: Bid, listKind: BidList, plural: bids, singular: bid}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Queue, type: string, jsonPath: .spec.queue}
        - {name: Rate, type: string, jsonPath: .spec.rate}
        - {name: State, type: string, jsonPath: .status.account.state}
        - {name: Price, type: string, jsonPath: .status.account.price}
        - {name: Bought, type: string, jsonPath: .status.summary.bought}
        - {name: Balance, type: string, jsonPath: .status.account.balance}
        - {name: Spent, type: string, jsonPath: .status.account.spent}
        - {name: Problem, type: string, jsonPath: .status.problem}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: The rate at which a queue spends its budget. It counts only from a namespace that the queue lists.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [queue, rate]
              properties:
                queue:
                  description: A queue whose parent has a market.
                  type: string
                  minLength: 1
                  maxLength: 63
                rate:
                  description: Credits for each slot for each interval. Quote a decimal.
                  x-kubernetes-int-or-string: true
                  minimum: 0
                  maximum: 999999
                  pattern: '^[0-9]{1,6}(\.[0-9]{1,6})?$'
            status:
              type: object
              default: {}
              properties:
                observedGeneration: {type: integer, format: int64}
                problem:
                  description: Why the bid does not count.
                  type: string
                summary:
                  description: For people to read.
                  type: object
                  properties:
                    bought: {type: string}
                account:
                  description: A copy of the queue's.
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
