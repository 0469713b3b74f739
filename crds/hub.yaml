apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: memberclusters.roadstead.dev
spec:
  group: roadstead.dev
  names:
    categories:
    - roadstead
    kind: MemberCluster
    plural: memberclusters
    shortNames:
    - member
    singular: membercluster
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.provider
      name: Provider
      type: string
    - jsonPath: .spec.region
      name: Region
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.connection
      name: Connection
      type: string
    - jsonPath: .spec.cordoned
      name: Cordoned
      type: boolean
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          A cluster that the hub may allocate game servers from. `roadstead join` makes
          one.
        properties:
          spec:
            description: How the hub reaches a member cluster, and what it may place there.
            properties:
              agones:
                description: Settings for the provider Agones.
                nullable: true
                properties:
                  reclaim:
                    description: |-
                      If true, a server whose address no caller got is deleted, and not only labelled. Leave it
                      off while anything but the hub sends players to servers that are already Allocated.
                    type: boolean
                  secretName:
                    description: |-
                      A Secret in the hub's namespace, with a client certificate of the allocator in tls.crt and
                      tls.key, and the allocator's CA in ca.crt. The default is the member's name and -allocator.
                    maxLength: 253
                    nullable: true
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                  serverName:
                    description: >-
                      The name in the allocator's certificate. The default is the host of the
                      endpoint.
                    maxLength: 253
                    nullable: true
                    pattern: ^[A-Za-z0-9]([-A-Za-z0-9.]*[A-Za-z0-9])?$
                    type: string
                type: object
              cordoned:
                default: false
                description: If true, the member gets no new matches. Running ones finish.
                type: boolean
              endpoints:
                description: |-
                  Where the member's agent listens, each as HOST:PORT. If omitted, the hub uses the load
                  balancer of the member's Service roadstead-agent, or without one a tunnel through the
                  member's API server. For Agones: where its allocator takes gRPC, by default the load
                  balancer of the Service agones-system/agones-allocator.
                items:
                  maxLength: 259
                  type: string
                maxItems: 8
                type: array
                x-kubernetes-validations:
                - message: each endpoint must be HOST:PORT
                  rule: >-
                    self.all(e,
                    e.matches('^([A-Za-z0-9][-A-Za-z0-9.]*|[[][0-9A-Fa-f:.]+[]]):[1-9][0-9]{0,4}$') && int(e.substring(e.lastIndexOf(':') + 1)) <= 65535)
              kubeconfigSecretRef:
                description: The Secret that holds a kubeconfig for the member.
                properties:
                  context:
                    description: >-
                      The kubeconfig's context to use. If omitted, its current one, or else its only
                      one.
                    maxLength: 1024
                    minLength: 1
                    nullable: true
                    type: string
                  key:
                    default: kubeconfig
                    description: |-
                      The key that holds the kubeconfig. Where the default is absent, the hub reads the key
                      value, which Cluster API uses.
                    maxLength: 253
                    pattern: ^[-._A-Za-z0-9]+$
                    type: string
                  name:
                    description: The Secret's name.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                  namespace:
                    description: |-
                      The Secret's namespace. The default is the hub's own; in any other, the hub's account needs
                      a grant to get this Secret.
                    maxLength: 63
                    nullable: true
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                required:
                - name
                type: object
                x-kubernetes-validations:
                - message: "name must not start with roadstead-estimator-: the hub overwrites those"
                  rule: "!self.name.startsWith('roadstead-estimator-')"
              namespaces:
                additionalProperties:
                  maxLength: 63
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                  type: string
                description: |-
                  Maps namespaces of the hub to namespaces of the member, one to one. The member then serves
                  only those listed. If omitted, it serves every namespace under its own name.
                maxProperties: 256
                nullable: true
                type: object
                x-kubernetes-validations:
                - message: two hub namespaces must not map to one member namespace
                  rule: self.all(a, self.exists_one(b, self[a] == self[b]))
                - message: each key must be the name of a namespace
                  rule: self.all(a, !format.dns1123Label().validate(a).hasValue())
              provider:
                default: Roadstead
                description: |-
                  What runs the member's game servers: Roadstead's agent, or an existing Agones. It cannot
                  change. A cluster that runs both is registered twice, under two names.
                enum:
                - Roadstead
                - Agones
                type: string
                x-kubernetes-validations:
                - message: cannot change
                  rule: self == oldSelf
              region:
                description: Where the member is, such as eu-west. Replies carry it.
                maxLength: 63
                pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                type: string
            required:
            - kubeconfigSecretRef
            type: object
          status:
            description: What the hub last found.
            nullable: true
            properties:
              conditions:
                default: []
                description: |-
                  Ready says whether the member's API server and agent answer, and if not, why.
                  EstimatorReady says whether the member's estimator runs.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              connection:
                description: |-
                  How the hub reaches the agent: at the Endpoints of the spec, at its LoadBalancer, or by a
                  Tunnel through the member's API server.
                enum:
                - Endpoints
                - LoadBalancer
                - Tunnel
                - null
                nullable: true
                type: string
              endpoints:
                default: []
                description: |-
                  Where the hub dials the agent, each as HOST:PORT, or for a tunnel as POD:PORT. The last
                  known ones stay while the member's API server cannot be read.
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        title: MemberCluster
        type: object
        x-kubernetes-validations:
        - message: metadata.name must be at most 43 lower-case letters, digits and inner hyphens
          rule: self.metadata.name.matches('^[a-z0-9]([-a-z0-9]{0,41}[a-z0-9])?$')
        - message: metadata.name must not be local, which agents use for themselves
          rule: self.metadata.name != 'local'
        - message: "spec.agones needs spec.provider: Agones"
          rule: "!has(self.spec.agones) || self.spec.provider == 'Agones'"
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: allocationpolicies.roadstead.dev
spec:
  group: roadstead.dev
  names:
    categories:
    - roadstead
    kind: AllocationPolicy
    plural: allocationpolicies
    singular: allocationpolicy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.summary
      name: Members
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          Orders member clusters for the requests of its namespace. A request that names
          no policy uses the one called default.
        properties:
          spec:
            description: The members that requests may use, by priority and weight.
            properties:
              maxLatencyMs:
                description: Skips a region where any player has reported a higher latency than this.
                format: int32
                maximum: 60000.0
                minimum: 1.0
                nullable: true
                type: integer
              order:
                description: |-
                  Priority, the default, follows the targets. Latency first tries the region where the
                  worst-off player has the lowest latency, and priority breaks ties.
                enum:
                - Priority
                - Latency
                - null
                nullable: true
                type: string
              targets:
                description: >-
                  Each member takes the first target that matches it. One that none matches is
                  not used.
                items:
                  description: One member, or all members with certain labels.
                  properties:
                    cluster:
                      description: The name of a MemberCluster.
                      maxLength: 43
                      nullable: true
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    clusterSelector:
                      description: Matches MemberClusters by their labels. An empty selector matches all.
                      nullable: true
                      properties:
                        matchExpressions:
                          description: Further terms, all of which must hold.
                          items:
                            description: A condition on one label.
                            properties:
                              key:
                                description: The label's key.
                                maxLength: 317
                                type: string
                                x-kubernetes-validations:
                                - message: must be a label key
                                  rule: "!format.qualifiedName().validate(self).hasValue()"
                              operator:
                                description: In, NotIn, Exists or DoesNotExist.
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                description: What In and NotIn compare the label's value with.
                                items:
                                  maxLength: 63
                                  pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                                  type: string
                                maxItems: 64
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                            x-kubernetes-validations:
                            - fieldPath: .values
                              message: In and NotIn need values; Exists and DoesNotExist take none
                              rule: >-
                                (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                                0)
                          maxItems: 16
                          type: array
                        matchLabels:
                          additionalProperties:
                            maxLength: 63
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                            type: string
                          description: Labels that the member must have, with these values.
                          maxProperties: 64
                          type: object
                          x-kubernetes-validations:
                          - message: each key must be a label key
                            rule: self.all(k, !format.qualifiedName().validate(k).hasValue())
                      type: object
                    priority:
                      default: 1
                      description: The lowest number is tried first. Higher ones get what the lower cannot serve.
                      format: int32
                      maximum: 1000000.0
                      minimum: 0.0
                      type: integer
                    weight:
                      default: 100
                      description: Each matching member's share of the requests at its priority. At 0 it gets none.
                      format: int32
                      maximum: 1000000.0
                      minimum: 0.0
                      type: integer
                  type: object
                  x-kubernetes-validations:
                  - message: give exactly one of cluster and clusterSelector
                    rule: has(self.cluster) != has(self.clusterSelector)
                maxItems: 128
                minItems: 1
                type: array
                x-kubernetes-validations:
                - message: a cluster may be named only once, since a later target would never apply
                  rule: >-
                    self.all(a, !has(a.cluster) || self.exists_one(b, has(b.cluster) && b.cluster
                    == a.cluster))
            required:
            - targets
            type: object
          status:
            description: What the policy comes to with today's members.
            nullable: true
            properties:
              conditions:
                default: []
                description: Ready says whether any member is admitted, and if none is, why.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              excluded:
                default: []
                description: The members that a target names or matches but that get no requests.
                items:
                  properties:
                    name:
                      description: The MemberCluster's name.
                      type: string
                    reason:
                      description: NOT_REGISTERED, LEAVING, NAMESPACE_NOT_MAPPED, CORDONED or WEIGHT_ZERO.
                      type: string
                  required:
                  - name
                  - reason
                  type: object
                type: array
              members:
                default: []
                description: The members that requests may go to, in order of priority.
                items:
                  properties:
                    name:
                      description: The MemberCluster's name.
                      type: string
                    priority:
                      description: From the first target that matches it.
                      format: int32
                      type: integer
                    weight:
                      description: From the first target that matches it.
                      format: int32
                      type: integer
                  required:
                  - name
                  - priority
                  - weight
                  type: object
                type: array
              summary:
                default: ""
                description: "The admitted members in one line: \">\" separates priorities."
                type: string
            type: object
        required:
        - spec
        title: AllocationPolicy
        type: object
    served: true
    storage: true
    subresources:
      status: {}
