apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: fleets.roadstead.dev
spec:
  group: roadstead.dev
  names:
    categories:
    - roadstead
    kind: Fleet
    plural: fleets
    shortNames:
    - rflt
    singular: fleet
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.buffer
      name: Buffer
      type: integer
    - jsonPath: .status.ready
      name: Ready
      type: integer
    - jsonPath: .status.starting
      name: Starting
      type: integer
    - jsonPath: .status.allocated
      name: Allocated
      type: integer
    - jsonPath: .spec.maxReplicas
      name: Max
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: A buffer of warm game servers. Deleting it lets running matches finish.
        properties:
          spec:
            description: How many servers to keep warm, and what they run.
            properties:
              buffer:
                description: How many idle servers to keep warm.
                format: int32
                maximum: 1000000.0
                minimum: 0.0
                type: integer
              maxReplicas:
                description: The most servers that the fleet may have, allocated ones included.
                format: int32
                maximum: 1000000.0
                minimum: 0.0
                type: integer
              template:
                description: >-
                  What each server is made from. A change replaces the idle servers; matches
                  finish.
                properties:
                  metadata:
                    description: Labels and annotations for each GameServer. Selectors match these labels.
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        description: Annotations to set.
                        type: object
                      labels:
                        additionalProperties:
                          maxLength: 63
                          pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                          type: string
                        description: Labels to set.
                        maxProperties: 64
                        type: object
                    type: object
                  spec:
                    description: A GameServer's spec.
                    properties:
                      container:
                        description: The name of the container that runs the game. The default is the first.
                        maxLength: 63
                        minLength: 1
                        nullable: true
                        type: string
                      health:
                        description: How often the game must ping its sidecar.
                        nullable: true
                        properties:
                          disabled:
                            description: True if the game sends no pings.
                            nullable: true
                            type: boolean
                          failureThreshold:
                            description: >-
                              How many periods in a row without a ping make the server Unhealthy. The default
                              is 3.
                            format: int32
                            maximum: 10000.0
                            minimum: 1.0
                            nullable: true
                            type: integer
                          initialDelaySeconds:
                            description: How long the game may run before its first ping is due. The default is 5.
                            format: int32
                            maximum: 86400.0
                            minimum: 0.0
                            nullable: true
                            type: integer
                          periodSeconds:
                            description: The longest time between two pings. The default is 5.
                            format: int32
                            maximum: 86400.0
                            minimum: 1.0
                            nullable: true
                            type: integer
                        type: object
                      ports:
                        description: The ports that players connect to.
                        items:
                          properties:
                            containerPort:
                              description: The port that the game listens on. A free port of the node leads to it.
                              format: int32
                              maximum: 65535.0
                              minimum: 1.0
                              type: integer
                            name:
                              description: The port's name in replies.
                              maxLength: 63
                              minLength: 1
                              type: string
                            protocol:
                              description: UDP, the default, or TCP.
                              enum:
                              - UDP
                              - TCP
                              - null
                              nullable: true
                              type: string
                          required:
                          - containerPort
                          - name
                          type: object
                        maxItems: 32
                        type: array
                        x-kubernetes-list-map-keys:
                        - name
                        x-kubernetes-list-type: map
                      sdk:
                        description: |-
                          The SDK that the game speaks. Agones, the default, adds a sidecar. With None there is no
                          sidecar, and the server is Ready when its pod is.
                        enum:
                        - Agones
                        - None
                        - null
                        nullable: true
                        type: string
                      template:
                        description: The game's pod.
                        nullable: true
                        properties:
                          metadata:
                            description: Labels and annotations for the pod.
                            properties:
                              annotations:
                                additionalProperties:
                                  type: string
                                description: Annotations to set.
                                type: object
                              labels:
                                additionalProperties:
                                  maxLength: 63
                                  pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                                  type: string
                                description: Labels to set.
                                maxProperties: 64
                                type: object
                            type: object
                          spec:
                            description: "A pod's spec: see `kubectl explain pod.spec`."
                            properties:
                              containers:
                                description: The pod's containers.
                                items:
                                  properties:
                                    image:
                                      description: Its image.
                                      minLength: 1
                                      type: string
                                    name:
                                      description: The container's name.
                                      maxLength: 63
                                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - image
                                  - name
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                maxItems: 32
                                minItems: 1
                                type: array
                            required:
                            - containers
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                        required:
                        - spec
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .template
                      message: the pod's template is required
                      rule: has(self.template)
                    - fieldPath: .container
                      message: must name one of the template's containers
                      rule: "!has(self.container) || !has(self.template) || self.template.spec.containers.exists(c, c.name == self.container)"
                required:
                - spec
                type: object
            required:
            - buffer
            - maxReplicas
            - template
            type: object
            x-kubernetes-validations:
            - fieldPath: .buffer
              message: must not be more than maxReplicas
              rule: self.buffer <= self.maxReplicas
          status:
            description: The fleet's servers, counted by state.
            nullable: true
            properties:
              allocated:
                default: 0
                description: Servers that are allocated, held or reserved.
                format: int32
                type: integer
              conditions:
                default: []
                description: Ready is True while the buffer is full. Otherwise it says why it is not.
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
              observedGeneration:
                default: 0
                description: The generation of the spec that this status describes.
                format: int64
                type: integer
              ready:
                default: 0
                description: Servers that a request can have now.
                format: int32
                type: integer
              replicas:
                default: 0
                description: Servers that have not ended.
                format: int32
                type: integer
              revision:
                default: ""
                description: The revision that new servers are made from.
                type: string
              starting:
                default: 0
                description: Servers that are not Ready yet.
                format: int32
                type: integer
            type: object
        required:
        - spec
        title: Fleet
        type: object
        x-kubernetes-validations:
        - message: >-
            metadata.name must start with a letter and have at most 52 letters, digits and
            dashes
          rule: self.metadata.name.matches('^[a-z]([-a-z0-9]{0,50}[a-z0-9])?$')
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gameservers.roadstead.dev
spec:
  group: roadstead.dev
  names:
    categories:
    - roadstead
    kind: GameServer
    plural: gameservers
    shortNames:
    - rgs
    singular: gameserver
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.state
      name: State
      type: string
    - jsonPath: .status.address
      name: Address
      type: string
    - jsonPath: .status.ports[0].port
      name: Port
      type: integer
    - jsonPath: .status.nodeName
      name: Node
      type: string
    - jsonPath: .status.claims[0].requestId
      name: Request
      type: string
    - jsonPath: .status.reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: "One game process: its pod, its address and who has it."
        properties:
          spec:
            description: "What to run: a revision of a fleet's template, or a template of the server's own."
            properties:
              container:
                description: The name of the container that runs the game. The default is the first.
                maxLength: 63
                minLength: 1
                nullable: true
                type: string
              health:
                description: How often the game must ping its sidecar.
                nullable: true
                properties:
                  disabled:
                    description: True if the game sends no pings.
                    nullable: true
                    type: boolean
                  failureThreshold:
                    description: >-
                      How many periods in a row without a ping make the server Unhealthy. The default
                      is 3.
                    format: int32
                    maximum: 10000.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  initialDelaySeconds:
                    description: How long the game may run before its first ping is due. The default is 5.
                    format: int32
                    maximum: 86400.0
                    minimum: 0.0
                    nullable: true
                    type: integer
                  periodSeconds:
                    description: The longest time between two pings. The default is 5.
                    format: int32
                    maximum: 86400.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                type: object
              ports:
                description: The ports that players connect to.
                items:
                  properties:
                    containerPort:
                      description: The port that the game listens on. A free port of the node leads to it.
                      format: int32
                      maximum: 65535.0
                      minimum: 1.0
                      type: integer
                    name:
                      description: The port's name in replies.
                      maxLength: 63
                      minLength: 1
                      type: string
                    protocol:
                      description: UDP, the default, or TCP.
                      enum:
                      - UDP
                      - TCP
                      - null
                      nullable: true
                      type: string
                  required:
                  - containerPort
                  - name
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              revision:
                description: |-
                  The ControllerRevision that holds the fleet's template. Only `sdk` and `health` are copied
                  from it.
                nullable: true
                type: string
              sdk:
                description: |-
                  The SDK that the game speaks. Agones, the default, adds a sidecar. With None there is no
                  sidecar, and the server is Ready when its pod is.
                enum:
                - Agones
                - None
                - null
                nullable: true
                type: string
              template:
                description: The game's pod.
                nullable: true
                properties:
                  metadata:
                    description: Labels and annotations for the pod.
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        description: Annotations to set.
                        type: object
                      labels:
                        additionalProperties:
                          maxLength: 63
                          pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                          type: string
                        description: Labels to set.
                        maxProperties: 64
                        type: object
                    type: object
                  spec:
                    description: "A pod's spec: see `kubectl explain pod.spec`."
                    properties:
                      containers:
                        description: The pod's containers.
                        items:
                          properties:
                            image:
                              description: Its image.
                              minLength: 1
                              type: string
                            name:
                              description: The container's name.
                              maxLength: 63
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                              type: string
                          required:
                          - image
                          - name
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        maxItems: 32
                        minItems: 1
                        type: array
                    required:
                    - containers
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                required:
                - spec
                type: object
            type: object
            x-kubernetes-validations:
            - fieldPath: .template
              message: give a template; only a fleet's servers name a revision instead
              rule: has(self.revision) != has(self.template)
          status:
            description: What the server is doing. The agent writes it.
            nullable: true
            properties:
              address:
                description: Where players connect.
                type: string
              claims:
                description: The requests that have this server.
                items:
                  properties:
                    attempts:
                      description: |-
                        The calls that may have disclosed the address. When all are revoked, nobody knows of the
                        server, and it is reclaimed.
                      items:
                        properties:
                          epoch:
                            description: The term of the leader that wrote it.
                            format: int64
                            type: integer
                          id:
                            description: The attempt's id.
                            type: string
                        required:
                        - epoch
                        - id
                        type: object
                      type: array
                    fingerprint:
                      description: A hash of what was asked for, to tell a retry from another use of the id.
                      type: string
                    kept:
                      description: True once there were too many attempts to list. The claim is then never revoked.
                      type: boolean
                    requestId:
                      description: The caller's id for the match.
                      type: string
                    since:
                      description: When the request took the server.
                      format: date-time
                      type: string
                    supersedes:
                      description: Earlier attempts of this request that the hub gave up on.
                      items:
                        properties:
                          attempt:
                            description: The attempt's id.
                            type: string
                          expires:
                            description: When that member stops accepting it.
                            format: date-time
                            type: string
                          member:
                            description: The member that it was sent to.
                            type: string
                        required:
                        - attempt
                        - expires
                        - member
                        type: object
                      type: array
                  required:
                  - fingerprint
                  - requestId
                  type: object
                type: array
              message:
                description: The details of the reason.
                nullable: true
                type: string
              nodeName:
                description: The node that runs the pod.
                type: string
              ports:
                description: The ports at that address.
                items:
                  properties:
                    name:
                      description: The name from the spec.
                      type: string
                    port:
                      description: The number to connect to.
                      format: int32
                      maximum: 65535.0
                      minimum: 1.0
                      type: integer
                  required:
                  - name
                  - port
                  type: object
                type: array
              reason:
                description: One word for why the server is stuck or has ended.
                nullable: true
                type: string
              sdkSequence:
                description: The number of the game's last stored SDK call, so that a resent one counts once.
                format: int64
                type: integer
              state:
                description: |-
                  Starting, Ready, Held (for a caller), Reserved (by the game) or Allocated; in the end,
                  Unhealthy or Shutdown.
                enum:
                - Starting
                - Ready
                - Held
                - Reserved
                - Allocated
                - Unhealthy
                - Shutdown
                - null
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: GameServer
        type: object
        x-kubernetes-validations:
        - message: >-
            status holds the server's match and must not be dropped; use apply or patch,
            not replace
          rule: "!has(oldSelf.status) || has(self.status)"
    served: true
    storage: true
