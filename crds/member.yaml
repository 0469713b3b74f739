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
    - jsonPath: .status.desired
      name: Desired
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
    - jsonPath: .status.held
      name: Held
      priority: 1
      type: integer
    - jsonPath: .status.reserved
      name: Reserved
      priority: 1
      type: integer
    - jsonPath: .status.updated
      name: Updated
      type: integer
    - jsonPath: .spec.maxReplicas
      name: Max
      type: integer
    - jsonPath: .status.crashes
      name: Crashes
      priority: 1
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: A buffer of warm game servers. Deleting it lets running matches finish.
        properties:
          spec:
            description: How many servers to keep warm, and what they run.
            properties:
              allocationOverflow:
                description: >-
                  Labels and annotations for allocated servers of an earlier revision, or beyond
                  maxReplicas.
                nullable: true
                properties:
                  annotations:
                    additionalProperties:
                      maxLength: 1024
                      type: string
                    description: Annotations to set.
                    maxProperties: 64
                    type: object
                    x-kubernetes-validations:
                    - message: each key must be an annotation key
                      rule: >-
                        self.all(k,
                        k.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$') &&
                        !k.matches('^[^/]{254}'))
                  labels:
                    additionalProperties:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                      type: string
                    description: Labels to set.
                    maxProperties: 64
                    type: object
                    x-kubernetes-validations:
                    - message: each key must be a label key
                      rule: >-
                        self.all(k,
                        k.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$') &&
                        !k.matches('^[^/]{254}'))
                type: object
              autoscaling:
                description: Rules that raise the buffer. The one that asks for most decides.
                nullable: true
                properties:
                  counter:
                    description: Keeps seats free in a counter.
                    nullable: true
                    properties:
                      bufferSize:
                        description: |-
                          How many seats to keep free on allocated and idle servers together: a number, or a
                          percentage of the taken and free seats.
                        maxLength: 4
                        maximum: 1000000.0
                        minimum: 0.0
                        pattern: ^(100|[1-9]?[0-9])%$
                        x-kubernetes-int-or-string: true
                      key:
                        description: Its name in the template.
                        maxLength: 253
                        minLength: 1
                        type: string
                    required:
                    - bufferSize
                    - key
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .bufferSize
                      message: must be less than 100%
                      rule: string(self.bufferSize) != '100%'
                  demand:
                    description: >-
                      Keeps as many idle servers as are being taken in the time that one needs to
                      start.
                    nullable: true
                    properties:
                      headroomPercent:
                        description: How much to add for bursts. The default is 50.
                        format: int32
                        maximum: 1000.0
                        minimum: 0.0
                        nullable: true
                        type: integer
                      windowSeconds:
                        description: The time over which the rate of allocations is measured. The default is 60.
                        format: int32
                        maximum: 3600.0
                        minimum: 1.0
                        nullable: true
                        type: integer
                    type: object
                  fallbackBuffer:
                    description: How many idle servers to keep while no webhook gives a good answer.
                    format: int32
                    maximum: 1000000.0
                    minimum: 0.0
                    nullable: true
                    type: integer
                  list:
                    description: Keeps seats free in a list.
                    nullable: true
                    properties:
                      bufferSize:
                        description: |-
                          How many seats to keep free on allocated and idle servers together: a number, or a
                          percentage of the taken and free seats.
                        maxLength: 4
                        maximum: 1000000.0
                        minimum: 0.0
                        pattern: ^(100|[1-9]?[0-9])%$
                        x-kubernetes-int-or-string: true
                      key:
                        description: Its name in the template.
                        maxLength: 253
                        minLength: 1
                        type: string
                    required:
                    - bufferSize
                    - key
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .bufferSize
                      message: must be less than 100%
                      rule: string(self.bufferSize) != '100%'
                  minReplicas:
                    description: Keeps this many servers in all, allocated ones included.
                    format: int32
                    maximum: 1000000.0
                    minimum: 0.0
                    nullable: true
                    type: integer
                  percentOfAllocated:
                    description: Keeps this many idle servers for every 100 that are allocated, held or reserved.
                    format: int32
                    maximum: 1000.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  scaleDownDelaySeconds:
                    description: >-
                      How long an idle server stays after the rules have stopped asking for it. The
                      default is 30.
                    format: int32
                    maximum: 86400.0
                    minimum: 0.0
                    nullable: true
                    type: integer
                  schedules:
                    description: Keeps a larger buffer at set times.
                    items:
                      properties:
                        activePeriod:
                          description: The schedule is active only in this repeating window.
                          nullable: true
                          properties:
                            duration:
                              description: How long it stays open, such as 4h or 1h30m.
                              maxLength: 20
                              minLength: 2
                              pattern: ^([0-9]{1,4}h)?([0-9]{1,5}m)?([0-9]{1,6}s)?$
                              type: string
                            startCron:
                              description: "When the window opens: minute, hour, day of the month, month and day of the week."
                              maxLength: 256
                              pattern: ^[-*/,0-9A-Za-z]+( +[-*/,0-9A-Za-z]+){4}$
                              type: string
                            timezone:
                              description: An IANA name, such as Europe/Berlin. The default is UTC.
                              maxLength: 64
                              minLength: 1
                              nullable: true
                              type: string
                              x-kubernetes-validations:
                              - message: must name a time zone
                                rule: timestamp('2000-01-01T00:00:00Z').getHours(self) >= 0
                          required:
                          - duration
                          - startCron
                          type: object
                        between:
                          description: The schedule is active only between these times.
                          nullable: true
                          properties:
                            end:
                              description: An RFC 3339 time. Without it, the schedule never ends.
                              format: date-time
                              type: string
                            start:
                              description: An RFC 3339 time. Without it, the schedule has begun.
                              format: date-time
                              type: string
                          type: object
                          x-kubernetes-validations:
                          - fieldPath: .end
                            message: must be after start
                            rule: "!has(self.start) || !has(self.end) || self.start < self.end"
                        buffer:
                          description: The idle servers to keep while the schedule is active.
                          format: int32
                          maximum: 1000000.0
                          minimum: 0.0
                          type: integer
                      required:
                      - buffer
                      type: object
                      x-kubernetes-validations:
                      - message: give between, activePeriod or both
                        rule: has(self.between) || has(self.activePeriod)
                    maxItems: 32
                    type: array
                  webhookPeriodSeconds:
                    description: How often they are asked. The default is 30.
                    format: int32
                    maximum: 3600.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  webhooks:
                    description: |-
                      Servers of yours that say how many game servers to have, in the format of Agones's webhook
                      autoscaler. The first that gives a good answer counts.
                    items:
                      properties:
                        caBundle:
                          description: |-
                            The authorities that may sign the webhook's certificate, as PEM in base64. With it, a
                            Service is called over TLS.
                          maxLength: 65536
                          nullable: true
                          type: string
                        service:
                          description: A Service in this cluster.
                          nullable: true
                          properties:
                            name:
                              description: The Service's name.
                              maxLength: 63
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                              type: string
                            namespace:
                              description: >-
                                The default is the fleet's. The agent's administrator must have allowed any
                                other.
                              maxLength: 63
                              nullable: true
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                              type: string
                            path:
                              description: The path of the request. The default is /.
                              maxLength: 1024
                              nullable: true
                              type: string
                            port:
                              description: The Service's port. The default is 8000.
                              format: int32
                              maximum: 65535.0
                              minimum: 1.0
                              nullable: true
                              type: integer
                          required:
                          - name
                          type: object
                        url:
                          description: Any other address. The agent's administrator must have allowed its origin.
                          maxLength: 2048
                          nullable: true
                          pattern: ^https?://
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: give either service or url
                        rule: has(self.service) != has(self.url)
                    maxItems: 4
                    type: array
                type: object
                x-kubernetes-validations:
                - message: fallbackBuffer and webhookPeriodSeconds need webhooks
                  rule: >-
                    has(self.webhooks) || !(has(self.fallbackBuffer) ||
                    has(self.webhookPeriodSeconds))
              buffer:
                description: How many idle servers to keep warm, at least. `kubectl scale` sets it.
                format: int32
                maximum: 1000000.0
                minimum: 0.0
                type: integer
              buildID:
                description: |-
                  A UUID that names the build, as PlayFab's does. Each server has it as the label
                  roadstead.dev/build-id. A change replaces the idle servers.
                nullable: true
                pattern: ^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$
                type: string
              canaryPercent:
                description: |-
                  While this is set, the template gets only this share of new matches, and the stable revision
                  the rest. A FederatedFleet's canary sets it.
                format: int32
                maximum: 100.0
                minimum: 0.0
                nullable: true
                type: integer
              crashesToMarkUnhealthy:
                description: >-
                  When status.crashes reaches this, the template starts no more servers until the
                  spec changes.
                format: int32
                maximum: 1000000.0
                minimum: 1.0
                nullable: true
                type: integer
              keepPrevious:
                description: >-
                  Keeps warm servers of the last revision after an update, for requests that only
                  it matches.
                nullable: true
                properties:
                  buffer:
                    description: How many idle servers, on top of the fleet's buffer and within maxReplicas.
                    format: int32
                    maximum: 1000000.0
                    minimum: 0.0
                    type: integer
                  seconds:
                    description: For how long, from when the new revision becomes stable.
                    format: int32
                    maximum: 31536000.0
                    minimum: 1.0
                    type: integer
                required:
                - buffer
                - seconds
                type: object
              keepRoomSeconds:
                description: |-
                  Keeps a finished server's room on its node this long for the fleet's next server, from
                  pods of the same or a lower priority.
                format: int32
                maximum: 600.0
                minimum: 1.0
                nullable: true
                type: integer
              maxFailurePercent:
                description: |-
                  A new template is given up if its matches fail this much more often than the stable
                  revision's. The default is 10, and 100 never gives one up.
                format: int32
                maximum: 100.0
                minimum: 0.0
                nullable: true
                type: integer
              maxReplicas:
                description: The most servers that the fleet may have, allocated ones included.
                format: int32
                maximum: 1000000.0
                minimum: 0.0
                type: integer
              progressDeadlineSeconds:
                description: |-
                  The status says Stalled when servers are starting and none has turned Ready for this long.
                  The default is 600.
                format: int32
                maximum: 86400.0
                minimum: 1.0
                nullable: true
                type: integer
              soakSeconds:
                description: |-
                  In a fleet that is in use, a new template becomes stable once five of its matches have ended
                  well, or it has served for this long. The default is 60, and 0 does not wait for matches.
                format: int32
                maximum: 86400.0
                minimum: 0.0
                nullable: true
                type: integer
              strategy:
                description: How a new template replaces the idle servers.
                nullable: true
                properties:
                  rollingUpdate:
                    description: The pace of a RollingUpdate.
                    nullable: true
                    properties:
                      maxSurge:
                        description: |-
                          How many idle servers there may be above the buffer: a number, or a percentage of the
                          buffer, rounded up. The default is 25%. maxReplicas still holds.
                        maxLength: 4
                        maximum: 1000000.0
                        minimum: 0.0
                        nullable: true
                        pattern: ^(100|[1-9]?[0-9])%$
                        x-kubernetes-int-or-string: true
                      maxUnavailable:
                        description: |-
                          How far below the buffer the update may take the Ready servers: a number, or a percentage
                          of the buffer, rounded down but at least 1. The default is 0, or 1 where no server can surge.
                        maxLength: 4
                        maximum: 1000000.0
                        minimum: 0.0
                        nullable: true
                        pattern: ^(100|[1-9]?[0-9])%$
                        x-kubernetes-int-or-string: true
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .maxUnavailable
                      message: must not be 0 when maxSurge is
                      rule: "!has(self.maxSurge) || !has(self.maxUnavailable) || !(string(self.maxSurge) in ['0', '0%'] && string(self.maxUnavailable) in ['0', '0%'])"
                  type:
                    description: |-
                      RollingUpdate, the default, retires old idle servers as new ones turn Ready. Recreate
                      retires them all at once.
                    enum:
                    - RollingUpdate
                    - Recreate
                    - null
                    nullable: true
                    type: string
                type: object
                x-kubernetes-validations:
                - fieldPath: .rollingUpdate
                  message: needs the type RollingUpdate
                  rule: "!has(self.rollingUpdate) || !has(self.type) || self.type == 'RollingUpdate'"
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
                      counters:
                        additionalProperties:
                          description: A number between 0 and a capacity.
                          properties:
                            capacity:
                              default: 1000
                              description: The most that can be taken. The default is 1000.
                              format: int64
                              minimum: 0.0
                              type: integer
                            count:
                              default: 0
                              description: How many are taken. The default is 0.
                              format: int64
                              minimum: 0.0
                              type: integer
                          type: object
                          x-kubernetes-validations:
                          - fieldPath: .count
                            message: must not be above the capacity
                            rule: self.count <= self.capacity
                        description: The counters that a new server has, by name.
                        maxProperties: 64
                        type: object
                      eviction:
                        description: Who may evict the pod.
                        nullable: true
                        properties:
                          safe:
                            description: |-
                              Never, the default. OnUpgrade lets a drain evict the pod, but not the node autoscaler.
                              Always lets both.
                            enum:
                            - Never
                            - OnUpgrade
                            - Always
                            - null
                            nullable: true
                            type: string
                        type: object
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
                      ingress:
                        description: Gives the server a URL, through a Service and a route of its own.
                        nullable: true
                        properties:
                          className:
                            description: The Ingress's class. The default is the cluster's.
                            maxLength: 253
                            minLength: 1
                            nullable: true
                            type: string
                          gateway:
                            description: Makes the route an HTTPRoute with this parent, instead of an Ingress.
                            nullable: true
                            properties:
                              name:
                                description: The Gateway's name.
                                maxLength: 253
                                minLength: 1
                                type: string
                              namespace:
                                description: Its namespace. The default is the server's.
                                maxLength: 63
                                minLength: 1
                                nullable: true
                                type: string
                              sectionName:
                                description: One of its listeners. The default is all that fit.
                                maxLength: 253
                                minLength: 1
                                nullable: true
                                type: string
                            required:
                            - name
                            type: object
                          hosts:
                            description: The host names that lead to the proxy. The server's URL has the first.
                            items:
                              maxLength: 180
                              type: string
                              x-kubernetes-validations:
                              - message: must be a host name in lower case, with no scheme, port, path or wildcard
                                rule: >-
                                  self.matches('^([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?[.])*[a-z]([-a-z0-9]{0,61}[a-z0-9])?$')
                            maxItems: 16
                            minItems: 1
                            type: array
                            x-kubernetes-list-type: set
                          mode:
                            description: "Domain: a server is at SERVER.HOST. Path: it is at HOST/SERVER, and the game sees that path."
                            enum:
                            - Domain
                            - Path
                            type: string
                          port:
                            description: >-
                              The name of the port that the proxy connects to. The default is the first with
                              TCP.
                            maxLength: 63
                            minLength: 1
                            nullable: true
                            type: string
                          route:
                            description: Labels and annotations for the Ingress or HTTPRoute.
                            properties:
                              annotations:
                                additionalProperties:
                                  maxLength: 4096
                                  type: string
                                  x-kubernetes-validations:
                                  - message: may have only .Name and .Port in double braces
                                    rule: self.matches('^([^{]|[{][^{]|[{]{2} *[.](Name|Port) *[}]{2})*[{]?$')
                                description: >-
                                  Annotations to set. In a value, .Name and .Port in double braces stand for the
                                  server's.
                                maxProperties: 64
                                type: object
                              labels:
                                additionalProperties:
                                  maxLength: 4096
                                  type: string
                                  x-kubernetes-validations:
                                  - message: may have only .Name and .Port in double braces
                                    rule: self.matches('^([^{]|[{][^{]|[{]{2} *[.](Name|Port) *[}]{2})*[{]?$')
                                description: >-
                                  Labels to set. In a value, .Name and .Port in double braces stand for the
                                  server's.
                                maxProperties: 64
                                type: object
                            type: object
                          service:
                            description: Labels and annotations for the Service.
                            properties:
                              annotations:
                                additionalProperties:
                                  maxLength: 4096
                                  type: string
                                  x-kubernetes-validations:
                                  - message: may have only .Name and .Port in double braces
                                    rule: self.matches('^([^{]|[{][^{]|[{]{2} *[.](Name|Port) *[}]{2})*[{]?$')
                                description: >-
                                  Annotations to set. In a value, .Name and .Port in double braces stand for the
                                  server's.
                                maxProperties: 64
                                type: object
                              labels:
                                additionalProperties:
                                  maxLength: 4096
                                  type: string
                                  x-kubernetes-validations:
                                  - message: may have only .Name and .Port in double braces
                                    rule: self.matches('^([^{]|[{][^{]|[{]{2} *[.](Name|Port) *[}]{2})*[{]?$')
                                description: >-
                                  Labels to set. In a value, .Name and .Port in double braces stand for the
                                  server's.
                                maxProperties: 64
                                type: object
                            type: object
                          settleSeconds:
                            description: >-
                              How long the proxy may take to serve a route that it has accepted. The default
                              is 5.
                            format: int32
                            maximum: 600.0
                            minimum: 0.0
                            nullable: true
                            type: integer
                          tls:
                            description: Serves the route with TLS. If empty, the certificate is the proxy's own.
                            nullable: true
                            properties:
                              clusterIssuer:
                                description: The cert-manager ClusterIssuer that gives each server a certificate.
                                maxLength: 253
                                minLength: 1
                                nullable: true
                                type: string
                              issuer:
                                description: The cert-manager Issuer that gives each server a certificate.
                                maxLength: 253
                                minLength: 1
                                nullable: true
                                type: string
                              secretName:
                                description: A Secret in the server's namespace, with one certificate for all servers.
                                maxLength: 253
                                minLength: 1
                                nullable: true
                                type: string
                            type: object
                            x-kubernetes-validations:
                            - fieldPath: .issuer
                              message: must be left out with a clusterIssuer
                              rule: "!has(self.issuer) || !has(self.clusterIssuer)"
                          url:
                            description: The parts of the server's URL that the route does not settle.
                            nullable: true
                            properties:
                              port:
                                description: The port at which players reach the proxy, if it is not the scheme's own.
                                format: int32
                                maximum: 65535.0
                                minimum: 1.0
                                type: integer
                              scheme:
                                description: wss, ws, https or http. The default is wss with `tls`, and ws without.
                                enum:
                                - wss
                                - ws
                                - https
                                - http
                                type: string
                            type: object
                          waitForStatus:
                            description: False for a proxy that reports no status on its routes. The default is true.
                            nullable: true
                            type: boolean
                        required:
                        - hosts
                        - mode
                        type: object
                        x-kubernetes-validations:
                        - fieldPath: .className
                          message: is for an Ingress, and must be left out with a gateway
                          rule: "!has(self.className) || !has(self.gateway)"
                        - fieldPath: .tls
                          message: must be empty with a gateway, whose listener has the certificate
                          rule: "!has(self.gateway) || !has(self.tls) || !(has(self.tls.secretName) || has(self.tls.issuer) || has(self.tls.clusterIssuer))"
                        - fieldPath: .tls
                          message: "in Domain mode, give a wildcard Secret or an issuer: one server's certificate fits no other"
                          rule: >-
                            self.mode == 'Path' || !has(self.tls) || !has(self.tls.secretName) ||
                            !(has(self.tls.issuer) || has(self.tls.clusterIssuer))
                      lists:
                        additionalProperties:
                          description: Distinct values. None is added once they fill the capacity.
                          properties:
                            capacity:
                              default: 1000
                              description: The most values that it can hold, up to 1000. That is also the default.
                              format: int64
                              maximum: 1000.0
                              minimum: 0.0
                              type: integer
                            values:
                              default: []
                              description: The values, in the order in which they were added.
                              items:
                                type: string
                              maxItems: 1000
                              type: array
                          type: object
                        description: The lists that a new server has, by name.
                        maxProperties: 64
                        type: object
                        x-kubernetes-validations:
                        - message: a list must not have more values than its capacity
                          rule: self.all(k, size(self[k].values) <= self[k].capacity)
                      match:
                        description: Limits on each match. Each is off unless it is set.
                        nullable: true
                        properties:
                          emptySeconds:
                            description: |-
                              Ends a match that has had no player for this long. The game is warned, and then has its
                              pod's `terminationGracePeriodSeconds`.
                            format: int32
                            maximum: 2592000.0
                            minimum: 1.0
                            nullable: true
                            type: integer
                          loadTimeoutSeconds:
                            description: |-
                              Makes replies wait until the game says that it has loaded the match. A server that has not
                              said so in this time is ended, and another is tried.
                            format: int32
                            maximum: 290.0
                            minimum: 1.0
                            nullable: true
                            type: integer
                          maxSeconds:
                            description: Ends a match that has lasted this long, after the same warning and grace period.
                            format: int32
                            maximum: 31536000.0
                            minimum: 1.0
                            nullable: true
                            type: integer
                          players:
                            description: >-
                              Where the game counts its players. A PlayFab game needs none, since its GSDK
                              reports them.
                            nullable: true
                            properties:
                              counter:
                                description: The name of a counter whose count is the number of players.
                                maxLength: 253
                                minLength: 1
                                nullable: true
                                type: string
                              list:
                                description: The name of a list that has a value for each player.
                                maxLength: 253
                                minLength: 1
                                nullable: true
                                type: string
                            type: object
                            x-kubernetes-validations:
                            - message: give either a list or a counter
                              rule: has(self.list) != has(self.counter)
                        type: object
                      playFab:
                        description: What a PlayFab game reads from its configuration.
                        nullable: true
                        properties:
                          buildMetadata:
                            additionalProperties:
                              type: string
                            description: Settings that the game reads from the GSDK.
                            maxProperties: 256
                            type: object
                          titleID:
                            description: The title's id.
                            maxLength: 128
                            minLength: 1
                            type: string
                        type: object
                      ports:
                        description: The ports that players connect to.
                        items:
                          properties:
                            block:
                              description: >-
                                Ports that name the same block get consecutive numbers, in the order of this
                                list.
                              maxLength: 63
                              minLength: 1
                              nullable: true
                              type: string
                            container:
                              description: The container that listens. The default is the game's.
                              maxLength: 63
                              minLength: 1
                              nullable: true
                              type: string
                            containerPort:
                              description: The port that the game listens on.
                              format: int32
                              maximum: 65535.0
                              minimum: 1.0
                              type: integer
                            hostPort:
                              description: The node's port, for the policy Static.
                              format: int32
                              maximum: 65535.0
                              minimum: 1.0
                              type: integer
                            name:
                              description: The port's name in replies.
                              maxLength: 63
                              minLength: 1
                              type: string
                            portPolicy:
                              description: |-
                                Dynamic, the default: a free port of the node leads to containerPort. Static: hostPort does.
                                Passthrough: the game listens on the free port's own number. None: the port is open at the
                                pod's address only.
                              enum:
                              - Dynamic
                              - Static
                              - Passthrough
                              - None
                              - null
                              nullable: true
                              type: string
                            protocol:
                              description: UDP, the default; TCP; or TCPUDP, for both on one number.
                              enum:
                              - UDP
                              - TCP
                              - TCPUDP
                              - null
                              nullable: true
                              type: string
                            range:
                              description: >-
                                Which of the agent's port ranges the free port comes from. The default is
                                `default`.
                              maxLength: 63
                              minLength: 1
                              nullable: true
                              type: string
                          required:
                          - name
                          type: object
                          x-kubernetes-validations:
                          - fieldPath: .containerPort
                            message: is required unless portPolicy is Passthrough
                            rule: >-
                              has(self.containerPort) || (has(self.portPolicy) && self.portPolicy ==
                              'Passthrough')
                          - fieldPath: .containerPort
                            message: "must be left out: with Passthrough the game listens on the port that it is given"
                            rule: "!has(self.containerPort) || !has(self.portPolicy) || self.portPolicy != 'Passthrough'"
                          - fieldPath: .hostPort
                            message: is required when portPolicy is Static, and must be left out otherwise
                            rule: has(self.hostPort) == (has(self.portPolicy) && self.portPolicy == 'Static')
                          - fieldPath: .range
                            message: needs portPolicy Dynamic or Passthrough
                            rule: "!has(self.range) || self.range == 'default' || !has(self.portPolicy) || self.portPolicy in ['Dynamic', 'Passthrough']"
                          - fieldPath: .block
                            message: needs portPolicy Dynamic or Passthrough
                            rule: "!has(self.block) || !has(self.portPolicy) || self.portPolicy in ['Dynamic', 'Passthrough']"
                        maxItems: 32
                        type: array
                        x-kubernetes-list-map-keys:
                        - name
                        x-kubernetes-list-type: map
                        x-kubernetes-validations:
                        - message: the ports of one block must have the same range
                          rule: "self.all(a, !has(a.block) || self.all(b, !has(b.block) || a.block != b.block || (has(a.range) ? a.range : 'default') == (has(b.range) ? b.range : 'default')))"
                        - message: two ports have the same hostPort and protocol
                          rule: "self.all(a, !has(a.hostPort) || self.all(b, a.name == b.name || !has(b.hostPort) || a.hostPort != b.hostPort || (has(a.protocol) ? a.protocol : 'UDP') + (has(b.protocol) ? b.protocol : 'UDP') in ['TCPUDP', 'UDPTCP']))"
                        - message: >-
                            a TCPUDP port takes the names NAME-tcp and NAME-udp, so no other port may have
                            them
                          rule: >-
                            self.all(a, !has(a.protocol) || a.protocol != 'TCPUDP' || self.all(b, b.name !=
                            a.name + '-tcp' && b.name != a.name + '-udp'))
                      scheduling:
                        description: |-
                          Packed, the default, puts pods and matches on the fullest nodes, so that others can be
                          removed. Distributed spreads them. NewestNode gives out servers of the youngest node first.
                        enum:
                        - Packed
                        - Distributed
                        - NewestNode
                        - null
                        nullable: true
                        type: string
                      sdk:
                        description: |-
                          The SDK that the game speaks. Agones, the default, and PlayFab add a sidecar. With None
                          there is no sidecar, and the server is Ready when its pod is.
                        enum:
                        - Agones
                        - PlayFab
                        - None
                        - null
                        nullable: true
                        type: string
                      sdkServer:
                        description: The ports on which the game finds its sidecar.
                        nullable: true
                        properties:
                          grpcPort:
                            description: The default is 9357, or a free port of the node with hostNetwork.
                            format: int32
                            maximum: 65535.0
                            minimum: 1024.0
                            nullable: true
                            type: integer
                          httpPort:
                            description: The default is 9358, or a free port of the node with hostNetwork.
                            format: int32
                            maximum: 65535.0
                            minimum: 1024.0
                            nullable: true
                            type: integer
                        type: object
                        x-kubernetes-validations:
                        - message: grpcPort and httpPort must differ
                          rule: "(has(self.grpcPort) ? self.grpcPort : 9357) != (has(self.httpPort) ? self.httpPort : 9358)"
                      startTimeoutSeconds:
                        description: |-
                          How long the game may take to turn Ready, from when its pod has a node. After that the
                          server is Unhealthy. The default is the agent's `--start-timeout`, 15 minutes.
                        format: int32
                        maximum: 86400.0
                        minimum: 1.0
                        nullable: true
                        type: integer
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
                                x-kubernetes-list-map-keys:
                                - name
                                x-kubernetes-list-type: map
                              hostNetwork:
                                description: Whether the pod uses its node's network.
                                type: boolean
                              initContainers:
                                description: The containers that start before those.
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
                                type: array
                                x-kubernetes-list-map-keys:
                                - name
                                x-kubernetes-list-type: map
                            required:
                            - containers
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                        required:
                        - spec
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .container
                      message: must name one of the template's containers
                      rule: "!has(self.container) || !has(self.template) || self.template.spec.containers.exists(c, c.name == self.container)"
                    - fieldPath: .ports
                      message: a port's container must be one of the template's
                      rule: "!has(self.ports) || !has(self.template) || self.ports.all(p, !has(p.container) || self.template.spec.containers.exists(c, c.name == p.container) || (has(self.template.spec.initContainers) && self.template.spec.initContainers.exists(c, c.name == p.container)))"
                    - fieldPath: .ports
                      message: >-
                        with hostNetwork, portPolicy cannot be None, and a hostPort must equal its
                        containerPort
                      rule: "!has(self.ports) || !has(self.template) || !has(self.template.spec.hostNetwork) || !self.template.spec.hostNetwork || self.ports.all(p, !has(p.portPolicy) || (p.portPolicy != 'None' && (!has(p.hostPort) || !has(p.containerPort) || p.hostPort == p.containerPort)))"
                    - fieldPath: .sdkServer
                      message: needs an SDK
                      rule: "!has(self.sdkServer) || !has(self.sdk) || self.sdk != 'None'"
                    - fieldPath: .playFab
                      message: "needs sdk: PlayFab"
                      rule: "!has(self.playFab) || (has(self.sdk) && self.sdk == 'PlayFab')"
                    - fieldPath: .ingress.port
                      message: must name one of the ports, or be left out if one has TCP
                      rule: "!has(self.ingress) || (has(self.ports) && self.ports.exists(p, has(self.ingress.port) ? p.name == self.ingress.port : (has(p.protocol) && p.protocol != 'UDP')))"
                    - fieldPath: .match.loadTimeoutSeconds
                      message: needs an SDK, through which the game says that it has loaded
                      rule: "!has(self.match) || !has(self.match.loadTimeoutSeconds) || !has(self.sdk) || self.sdk != 'None'"
                    - fieldPath: .match.emptySeconds
                      message: needs an SDK, through which the game counts its players
                      rule: "!has(self.match) || !has(self.match.emptySeconds) || !has(self.sdk) || self.sdk != 'None'"
                    - fieldPath: .match.players
                      message: emptySeconds needs the list or counter in which the game counts its players
                      rule: "!has(self.match) || !has(self.match.emptySeconds) || has(self.match.players) || (has(self.sdk) && self.sdk != 'Agones')"
                    - fieldPath: .match.players.list
                      message: must name one of the lists
                      rule: "!has(self.template) || !has(self.match) || !has(self.match.players) || !has(self.match.players.list) || (has(self.lists) && self.match.players.list in self.lists)"
                    - fieldPath: .match.players.counter
                      message: must name one of the counters
                      rule: "!has(self.template) || !has(self.match) || !has(self.match.players) || !has(self.match.players.counter) || (has(self.counters) && self.match.players.counter in self.counters)"
                    - fieldPath: .template
                      message: the pod's template is required
                      rule: has(self.template)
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
            - fieldPath: .autoscaling.counter.key
              message: must name one of the template's counters
              rule: "!has(self.autoscaling) || !has(self.autoscaling.counter) || (has(self.template.spec.counters) && self.autoscaling.counter.key in self.template.spec.counters)"
            - fieldPath: .autoscaling.list.key
              message: must name one of the template's lists
              rule: "!has(self.autoscaling) || !has(self.autoscaling.list) || (has(self.template.spec.lists) && self.autoscaling.list.key in self.template.spec.lists)"
          status:
            default: {}
            description: The fleet's servers, counted by state.
            nullable: true
            properties:
              allocated:
                default: 0
                description: Servers that have a match.
                format: int32
                type: integer
              conditions:
                default: []
                description: |-
                  Ready is True while the buffer is full, Updated while the template is stable, and Healthy
                  unless its matches fail or crashesToMarkUnhealthy is reached. Each says why it is not.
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
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              counters:
                additionalProperties:
                  properties:
                    allocatedCapacity:
                      default: 0
                      description: Seats in all on allocated servers.
                      format: int64
                      type: integer
                    allocatedCount:
                      default: 0
                      description: Seats taken on allocated servers.
                      format: int64
                      type: integer
                    capacity:
                      default: 0
                      description: Seats in all, on all servers.
                      format: int64
                      type: integer
                    count:
                      default: 0
                      description: Seats taken, on all servers.
                      format: int64
                      type: integer
                  type: object
                default: {}
                description: Each counter's totals.
                type: object
              crashes:
                default: 0
                description: Recent crashes and failed creations of the present revision.
                format: int32
                type: integer
              desired:
                default: 0
                description: "The idle servers that are asked for: the buffer, raised by autoscaling and waiting requests."
                format: int32
                type: integer
              held:
                default: 0
                description: Servers that are held for a caller.
                format: int32
                type: integer
              lastMatchTime:
                description: When a server was last taken.
                format: date-time
                type: string
              lists:
                additionalProperties:
                  properties:
                    allocatedCapacity:
                      default: 0
                      description: Seats in all on allocated servers.
                      format: int64
                      type: integer
                    allocatedCount:
                      default: 0
                      description: Seats taken on allocated servers.
                      format: int64
                      type: integer
                    capacity:
                      default: 0
                      description: Seats in all, on all servers.
                      format: int64
                      type: integer
                    count:
                      default: 0
                      description: Seats taken, on all servers.
                      format: int64
                      type: integer
                  type: object
                default: {}
                description: Each list's totals.
                type: object
              observedGeneration:
                default: 0
                description: The generation of the spec that this status describes.
                format: int64
                type: integer
              previousRevision:
                default: ""
                description: The revision that keepPrevious keeps warm, if any.
                type: string
              previousSince:
                description: When that one stopped being the stable revision.
                format: date-time
                type: string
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
              reserved:
                default: 0
                description: Servers that their game has reserved.
                format: int32
                type: integer
              revision:
                default: ""
                description: The revision that new servers are made from.
                type: string
              revisions:
                default: []
                description: The present, the stable and the previous revision, each once.
                items:
                  description: One revision's servers and matches.
                  properties:
                    allocated:
                      default: 0
                      description: Its servers that have a match.
                      format: int32
                      type: integer
                    buildID:
                      description: Its buildID, if it has one.
                      nullable: true
                      type: string
                    ended:
                      default: 0
                      description: >-
                        Its recent matches that have ended, except for those lost with their node or
                        pod.
                      format: int32
                      type: integer
                    failed:
                      default: 0
                      description: Those of them that crashed, failed their health check or did not load.
                      format: int32
                      type: integer
                    failing:
                      default: false
                      description: True if more have failed than chance explains.
                      type: boolean
                    name:
                      default: ""
                      description: The revision's name.
                      type: string
                    ready:
                      default: 0
                      description: Its Ready servers.
                      format: int32
                      type: integer
                  type: object
                type: array
              stableRevision:
                default: ""
                description: >-
                  The last revision that was rolled out completely. It serves while a new one
                  does not.
                type: string
              starting:
                default: 0
                description: Idle servers that a request cannot have yet.
                format: int32
                type: integer
              startupSeconds:
                default: 0
                description: How long recent servers took to turn Ready, rounded up. It is 0 until one has.
                format: int32
                type: integer
              updated:
                default: 0
                description: Servers of the present revision, in any state.
                format: int32
                type: integer
            type: object
        required:
        - spec
        title: Fleet
        type: object
        x-kubernetes-validations:
        - message: metadata.name must have at most 63 characters, since it becomes a label
          rule: size(self.metadata.name) <= 63
    served: true
    storage: true
    subresources:
      scale:
        specReplicasPath: .spec.buffer
        statusReplicasPath: .status.ready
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
    - jsonPath: .status.url
      name: URL
      priority: 1
      type: string
    - jsonPath: .status.withheld
      name: Withheld
      priority: 1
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
                type: string
              counters:
                additionalProperties:
                  description: A number between 0 and a capacity.
                  properties:
                    capacity:
                      default: 1000
                      description: The most that can be taken. The default is 1000.
                      format: int64
                      minimum: 0.0
                      type: integer
                    count:
                      default: 0
                      description: How many are taken. The default is 0.
                      format: int64
                      minimum: 0.0
                      type: integer
                  type: object
                  x-kubernetes-validations:
                  - fieldPath: .count
                    message: must not be above the capacity
                    rule: self.count <= self.capacity
                description: The counters that a new server has, by name.
                maxProperties: 64
                type: object
              eviction:
                description: Who may evict the pod.
                properties:
                  safe:
                    description: |-
                      Never, the default. OnUpgrade lets a drain evict the pod, but not the node autoscaler.
                      Always lets both.
                    enum:
                    - Never
                    - OnUpgrade
                    - Always
                    type: string
                type: object
              health:
                description: How often the game must ping its sidecar.
                properties:
                  disabled:
                    description: True if the game sends no pings.
                    type: boolean
                  failureThreshold:
                    description: >-
                      How many periods in a row without a ping make the server Unhealthy. The default
                      is 3.
                    format: int32
                    maximum: 10000.0
                    minimum: 1.0
                    type: integer
                  initialDelaySeconds:
                    description: How long the game may run before its first ping is due. The default is 5.
                    format: int32
                    maximum: 86400.0
                    minimum: 0.0
                    type: integer
                  periodSeconds:
                    description: The longest time between two pings. The default is 5.
                    format: int32
                    maximum: 86400.0
                    minimum: 1.0
                    type: integer
                type: object
              ingress:
                description: Gives the server a URL, through a Service and a route of its own.
                properties:
                  className:
                    description: The Ingress's class. The default is the cluster's.
                    maxLength: 253
                    minLength: 1
                    type: string
                  gateway:
                    description: Makes the route an HTTPRoute with this parent, instead of an Ingress.
                    properties:
                      name:
                        description: The Gateway's name.
                        maxLength: 253
                        minLength: 1
                        type: string
                      namespace:
                        description: Its namespace. The default is the server's.
                        maxLength: 63
                        minLength: 1
                        type: string
                      sectionName:
                        description: One of its listeners. The default is all that fit.
                        maxLength: 253
                        minLength: 1
                        type: string
                    required:
                    - name
                    type: object
                  hosts:
                    description: The host names that lead to the proxy. The server's URL has the first.
                    items:
                      maxLength: 180
                      type: string
                      x-kubernetes-validations:
                      - message: must be a host name in lower case, with no scheme, port, path or wildcard
                        rule: >-
                          self.matches('^([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?[.])*[a-z]([-a-z0-9]{0,61}[a-z0-9])?$')
                    maxItems: 16
                    minItems: 1
                    type: array
                    x-kubernetes-list-type: set
                  mode:
                    description: "Domain: a server is at SERVER.HOST. Path: it is at HOST/SERVER, and the game sees that path."
                    enum:
                    - Domain
                    - Path
                    type: string
                  port:
                    description: >-
                      The name of the port that the proxy connects to. The default is the first with
                      TCP.
                    maxLength: 63
                    minLength: 1
                    type: string
                  route:
                    description: Labels and annotations for the Ingress or HTTPRoute.
                    properties:
                      annotations:
                        additionalProperties:
                          maxLength: 4096
                          type: string
                          x-kubernetes-validations:
                          - message: may have only .Name and .Port in double braces
                            rule: self.matches('^([^{]|[{][^{]|[{]{2} *[.](Name|Port) *[}]{2})*[{]?$')
                        description: >-
                          Annotations to set. In a value, .Name and .Port in double braces stand for the
                          server's.
                        maxProperties: 64
                        type: object
                      labels:
                        additionalProperties:
                          maxLength: 4096
                          type: string
                          x-kubernetes-validations:
                          - message: may have only .Name and .Port in double braces
                            rule: self.matches('^([^{]|[{][^{]|[{]{2} *[.](Name|Port) *[}]{2})*[{]?$')
                        description: >-
                          Labels to set. In a value, .Name and .Port in double braces stand for the
                          server's.
                        maxProperties: 64
                        type: object
                    type: object
                  service:
                    description: Labels and annotations for the Service.
                    properties:
                      annotations:
                        additionalProperties:
                          maxLength: 4096
                          type: string
                          x-kubernetes-validations:
                          - message: may have only .Name and .Port in double braces
                            rule: self.matches('^([^{]|[{][^{]|[{]{2} *[.](Name|Port) *[}]{2})*[{]?$')
                        description: >-
                          Annotations to set. In a value, .Name and .Port in double braces stand for the
                          server's.
                        maxProperties: 64
                        type: object
                      labels:
                        additionalProperties:
                          maxLength: 4096
                          type: string
                          x-kubernetes-validations:
                          - message: may have only .Name and .Port in double braces
                            rule: self.matches('^([^{]|[{][^{]|[{]{2} *[.](Name|Port) *[}]{2})*[{]?$')
                        description: >-
                          Labels to set. In a value, .Name and .Port in double braces stand for the
                          server's.
                        maxProperties: 64
                        type: object
                    type: object
                  settleSeconds:
                    description: >-
                      How long the proxy may take to serve a route that it has accepted. The default
                      is 5.
                    format: int32
                    maximum: 600.0
                    minimum: 0.0
                    type: integer
                  tls:
                    description: Serves the route with TLS. If empty, the certificate is the proxy's own.
                    properties:
                      clusterIssuer:
                        description: The cert-manager ClusterIssuer that gives each server a certificate.
                        maxLength: 253
                        minLength: 1
                        type: string
                      issuer:
                        description: The cert-manager Issuer that gives each server a certificate.
                        maxLength: 253
                        minLength: 1
                        type: string
                      secretName:
                        description: A Secret in the server's namespace, with one certificate for all servers.
                        maxLength: 253
                        minLength: 1
                        type: string
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .issuer
                      message: must be left out with a clusterIssuer
                      rule: "!has(self.issuer) || !has(self.clusterIssuer)"
                  url:
                    description: The parts of the server's URL that the route does not settle.
                    properties:
                      port:
                        description: The port at which players reach the proxy, if it is not the scheme's own.
                        format: int32
                        maximum: 65535.0
                        minimum: 1.0
                        type: integer
                      scheme:
                        description: wss, ws, https or http. The default is wss with `tls`, and ws without.
                        enum:
                        - wss
                        - ws
                        - https
                        - http
                        type: string
                    type: object
                  waitForStatus:
                    description: False for a proxy that reports no status on its routes. The default is true.
                    type: boolean
                required:
                - hosts
                - mode
                type: object
                x-kubernetes-validations:
                - fieldPath: .className
                  message: is for an Ingress, and must be left out with a gateway
                  rule: "!has(self.className) || !has(self.gateway)"
                - fieldPath: .tls
                  message: must be empty with a gateway, whose listener has the certificate
                  rule: "!has(self.gateway) || !has(self.tls) || !(has(self.tls.secretName) || has(self.tls.issuer) || has(self.tls.clusterIssuer))"
                - fieldPath: .tls
                  message: "in Domain mode, give a wildcard Secret or an issuer: one server's certificate fits no other"
                  rule: >-
                    self.mode == 'Path' || !has(self.tls) || !has(self.tls.secretName) ||
                    !(has(self.tls.issuer) || has(self.tls.clusterIssuer))
              lists:
                additionalProperties:
                  description: Distinct values. None is added once they fill the capacity.
                  properties:
                    capacity:
                      default: 1000
                      description: The most values that it can hold, up to 1000. That is also the default.
                      format: int64
                      maximum: 1000.0
                      minimum: 0.0
                      type: integer
                    values:
                      default: []
                      description: The values, in the order in which they were added.
                      items:
                        type: string
                      maxItems: 1000
                      type: array
                  type: object
                description: The lists that a new server has, by name.
                maxProperties: 64
                type: object
                x-kubernetes-validations:
                - message: a list must not have more values than its capacity
                  rule: self.all(k, size(self[k].values) <= self[k].capacity)
              match:
                description: Limits on each match. Each is off unless it is set.
                properties:
                  emptySeconds:
                    description: |-
                      Ends a match that has had no player for this long. The game is warned, and then has its
                      pod's `terminationGracePeriodSeconds`.
                    format: int32
                    maximum: 2592000.0
                    minimum: 1.0
                    type: integer
                  loadTimeoutSeconds:
                    description: |-
                      Makes replies wait until the game says that it has loaded the match. A server that has not
                      said so in this time is ended, and another is tried.
                    format: int32
                    maximum: 290.0
                    minimum: 1.0
                    type: integer
                  maxSeconds:
                    description: Ends a match that has lasted this long, after the same warning and grace period.
                    format: int32
                    maximum: 31536000.0
                    minimum: 1.0
                    type: integer
                  players:
                    description: >-
                      Where the game counts its players. A PlayFab game needs none, since its GSDK
                      reports them.
                    properties:
                      counter:
                        description: The name of a counter whose count is the number of players.
                        maxLength: 253
                        minLength: 1
                        type: string
                      list:
                        description: The name of a list that has a value for each player.
                        maxLength: 253
                        minLength: 1
                        type: string
                    type: object
                    x-kubernetes-validations:
                    - message: give either a list or a counter
                      rule: has(self.list) != has(self.counter)
                type: object
              playFab:
                description: What a PlayFab game reads from its configuration.
                properties:
                  buildMetadata:
                    additionalProperties:
                      type: string
                    description: Settings that the game reads from the GSDK.
                    maxProperties: 256
                    type: object
                  titleID:
                    description: The title's id.
                    maxLength: 128
                    minLength: 1
                    type: string
                type: object
              ports:
                description: The ports that players connect to.
                items:
                  properties:
                    block:
                      description: >-
                        Ports that name the same block get consecutive numbers, in the order of this
                        list.
                      maxLength: 63
                      minLength: 1
                      type: string
                    container:
                      description: The container that listens. The default is the game's.
                      maxLength: 63
                      minLength: 1
                      type: string
                    containerPort:
                      description: The port that the game listens on.
                      format: int32
                      maximum: 65535.0
                      minimum: 1.0
                      type: integer
                    hostPort:
                      description: The node's port, for the policy Static.
                      format: int32
                      maximum: 65535.0
                      minimum: 1.0
                      type: integer
                    name:
                      description: The port's name in replies.
                      maxLength: 63
                      minLength: 1
                      type: string
                    portPolicy:
                      description: |-
                        Dynamic, the default: a free port of the node leads to containerPort. Static: hostPort does.
                        Passthrough: the game listens on the free port's own number. None: the port is open at the
                        pod's address only.
                      enum:
                      - Dynamic
                      - Static
                      - Passthrough
                      - None
                      type: string
                    protocol:
                      description: UDP, the default; TCP; or TCPUDP, for both on one number.
                      enum:
                      - UDP
                      - TCP
                      - TCPUDP
                      type: string
                    range:
                      description: >-
                        Which of the agent's port ranges the free port comes from. The default is
                        `default`.
                      maxLength: 63
                      minLength: 1
                      type: string
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - fieldPath: .containerPort
                    message: is required unless portPolicy is Passthrough
                    rule: >-
                      has(self.containerPort) || (has(self.portPolicy) && self.portPolicy ==
                      'Passthrough')
                  - fieldPath: .containerPort
                    message: "must be left out: with Passthrough the game listens on the port that it is given"
                    rule: "!has(self.containerPort) || !has(self.portPolicy) || self.portPolicy != 'Passthrough'"
                  - fieldPath: .hostPort
                    message: is required when portPolicy is Static, and must be left out otherwise
                    rule: has(self.hostPort) == (has(self.portPolicy) && self.portPolicy == 'Static')
                  - fieldPath: .range
                    message: needs portPolicy Dynamic or Passthrough
                    rule: "!has(self.range) || self.range == 'default' || !has(self.portPolicy) || self.portPolicy in ['Dynamic', 'Passthrough']"
                  - fieldPath: .block
                    message: needs portPolicy Dynamic or Passthrough
                    rule: "!has(self.block) || !has(self.portPolicy) || self.portPolicy in ['Dynamic', 'Passthrough']"
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
                x-kubernetes-validations:
                - message: the ports of one block must have the same range
                  rule: "self.all(a, !has(a.block) || self.all(b, !has(b.block) || a.block != b.block || (has(a.range) ? a.range : 'default') == (has(b.range) ? b.range : 'default')))"
                - message: two ports have the same hostPort and protocol
                  rule: "self.all(a, !has(a.hostPort) || self.all(b, a.name == b.name || !has(b.hostPort) || a.hostPort != b.hostPort || (has(a.protocol) ? a.protocol : 'UDP') + (has(b.protocol) ? b.protocol : 'UDP') in ['TCPUDP', 'UDPTCP']))"
                - message: >-
                    a TCPUDP port takes the names NAME-tcp and NAME-udp, so no other port may have
                    them
                  rule: >-
                    self.all(a, !has(a.protocol) || a.protocol != 'TCPUDP' || self.all(b, b.name !=
                    a.name + '-tcp' && b.name != a.name + '-udp'))
              revision:
                description: |-
                  The ControllerRevision that holds the fleet's template. Only what the sidecar needs is
                  copied from it.
                type: string
              scheduling:
                description: |-
                  Packed, the default, puts pods and matches on the fullest nodes, so that others can be
                  removed. Distributed spreads them. NewestNode gives out servers of the youngest node first.
                enum:
                - Packed
                - Distributed
                - NewestNode
                type: string
              sdk:
                description: |-
                  The SDK that the game speaks. Agones, the default, and PlayFab add a sidecar. With None
                  there is no sidecar, and the server is Ready when its pod is.
                enum:
                - Agones
                - PlayFab
                - None
                type: string
              sdkServer:
                description: The ports on which the game finds its sidecar.
                properties:
                  grpcPort:
                    description: The default is 9357, or a free port of the node with hostNetwork.
                    format: int32
                    maximum: 65535.0
                    minimum: 1024.0
                    type: integer
                  httpPort:
                    description: The default is 9358, or a free port of the node with hostNetwork.
                    format: int32
                    maximum: 65535.0
                    minimum: 1024.0
                    type: integer
                type: object
                x-kubernetes-validations:
                - message: grpcPort and httpPort must differ
                  rule: "(has(self.grpcPort) ? self.grpcPort : 9357) != (has(self.httpPort) ? self.httpPort : 9358)"
              startTimeoutSeconds:
                description: |-
                  How long the game may take to turn Ready, from when its pod has a node. After that the
                  server is Unhealthy. The default is the agent's `--start-timeout`, 15 minutes.
                format: int32
                maximum: 86400.0
                minimum: 1.0
                type: integer
              template:
                description: The game's pod.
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
                      hostNetwork:
                        description: Whether the pod uses its node's network.
                        type: boolean
                      initContainers:
                        description: The containers that start before those.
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
            - fieldPath: .container
              message: must name one of the template's containers
              rule: "!has(self.container) || !has(self.template) || self.template.spec.containers.exists(c, c.name == self.container)"
            - fieldPath: .ports
              message: a port's container must be one of the template's
              rule: "!has(self.ports) || !has(self.template) || self.ports.all(p, !has(p.container) || self.template.spec.containers.exists(c, c.name == p.container) || (has(self.template.spec.initContainers) && self.template.spec.initContainers.exists(c, c.name == p.container)))"
            - fieldPath: .ports
              message: >-
                with hostNetwork, portPolicy cannot be None, and a hostPort must equal its
                containerPort
              rule: "!has(self.ports) || !has(self.template) || !has(self.template.spec.hostNetwork) || !self.template.spec.hostNetwork || self.ports.all(p, !has(p.portPolicy) || (p.portPolicy != 'None' && (!has(p.hostPort) || !has(p.containerPort) || p.hostPort == p.containerPort)))"
            - fieldPath: .sdkServer
              message: needs an SDK
              rule: "!has(self.sdkServer) || !has(self.sdk) || self.sdk != 'None'"
            - fieldPath: .playFab
              message: "needs sdk: PlayFab"
              rule: "!has(self.playFab) || (has(self.sdk) && self.sdk == 'PlayFab')"
            - fieldPath: .ingress.port
              message: must name one of the ports, or be left out if one has TCP
              rule: "!has(self.ingress) || (has(self.ports) && self.ports.exists(p, has(self.ingress.port) ? p.name == self.ingress.port : (has(p.protocol) && p.protocol != 'UDP')))"
            - fieldPath: .match.loadTimeoutSeconds
              message: needs an SDK, through which the game says that it has loaded
              rule: "!has(self.match) || !has(self.match.loadTimeoutSeconds) || !has(self.sdk) || self.sdk != 'None'"
            - fieldPath: .match.emptySeconds
              message: needs an SDK, through which the game counts its players
              rule: "!has(self.match) || !has(self.match.emptySeconds) || !has(self.sdk) || self.sdk != 'None'"
            - fieldPath: .match.players
              message: emptySeconds needs the list or counter in which the game counts its players
              rule: "!has(self.match) || !has(self.match.emptySeconds) || has(self.match.players) || (has(self.sdk) && self.sdk != 'Agones')"
            - fieldPath: .match.players.list
              message: must name one of the lists
              rule: "!has(self.template) || !has(self.match) || !has(self.match.players) || !has(self.match.players.list) || (has(self.lists) && self.match.players.list in self.lists)"
            - fieldPath: .match.players.counter
              message: must name one of the counters
              rule: "!has(self.template) || !has(self.match) || !has(self.match.players) || !has(self.match.players.counter) || (has(self.counters) && self.match.players.counter in self.counters)"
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
              addresses:
                description: Every address of the node and the pod, with its type.
                items:
                  properties:
                    address:
                      description: An IP address or a host name.
                      type: string
                    type:
                      description: "As on a node: ExternalDNS, ExternalIP, InternalDNS, InternalIP or Hostname. Or PodIP."
                      type: string
                  required:
                  - address
                  - type
                  type: object
                type: array
              beforeMatch:
                description: >-
                  What an idle game had where requests now have seats. Whatever it adds is
                  another player.
                properties:
                  counters:
                    additionalProperties:
                      format: int64
                      type: integer
                    description: Each counter's count.
                    type: object
                  lists:
                    additionalProperties:
                      items:
                        type: string
                      type: array
                    description: Each list's values.
                    type: object
                type: object
              claims:
                description: |-
                  The requests that have this server, oldest first. Each has its requestId and the time since
                  which it has the server, and may have a hold and seats. The rest is the agent's own.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              conditions:
                description: Empty unless something is wrong, or a route is being set up.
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
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              counters:
                additionalProperties:
                  description: A number between 0 and a capacity.
                  properties:
                    capacity:
                      default: 1000
                      description: The most that can be taken. The default is 1000.
                      format: int64
                      minimum: 0.0
                      type: integer
                    count:
                      default: 0
                      description: How many are taken. The default is 0.
                      format: int64
                      minimum: 0.0
                      type: integer
                  type: object
                  x-kubernetes-validations:
                  - fieldPath: .count
                    message: must not be above the capacity
                    rule: self.count <= self.capacity
                description: The counters by name. They include seats that are only held.
                maxProperties: 1000
                type: object
              drainTime:
                description: >-
                  When the game was first asked to finish its match, by the annotation
                  roadstead.dev/drain.
                format: date-time
                type: string
              endTime:
                description: When the server turned Unhealthy or Shutdown.
                format: date-time
                type: string
              endedClaims:
                description: The latest requests that had this server, and why they no longer do.
                items:
                  properties:
                    held:
                      description: True for a hold that was never committed.
                      type: boolean
                    reason:
                      description: |-
                        Released, Reclaimed, HoldExpired, Departed, GameMovedOn, Empty or TooLong. Without one, the
                        claim ended with the server, for the server's reason.
                      nullable: true
                      type: string
                    requestId:
                      description: The caller's id for the match.
                      type: string
                    since:
                      description: When the request took the server.
                      format: date-time
                      type: string
                    until:
                      description: When the claim ended.
                      format: date-time
                      type: string
                  required:
                  - requestId
                  type: object
                type: array
              lists:
                additionalProperties:
                  description: Distinct values. None is added once they fill the capacity.
                  properties:
                    capacity:
                      default: 1000
                      description: The most values that it can hold, up to 1000. That is also the default.
                      format: int64
                      maximum: 1000.0
                      minimum: 0.0
                      type: integer
                    values:
                      default: []
                      description: The values, in the order in which they were added.
                      items:
                        type: string
                      maxItems: 1000
                      type: array
                  type: object
                description: The lists by name. They include seats that are only held.
                maxProperties: 1000
                type: object
              match:
                description: The clocks of the present match, if the spec has `match`.
                nullable: true
                properties:
                  emptySince:
                    description: Since when the match has had no player.
                    format: date-time
                    type: string
                  loadDeadline:
                    description: When the server is ended, unless its game has loaded the match by then.
                    format: date-time
                    type: string
                  startTime:
                    description: When the game was given the match.
                    format: date-time
                    type: string
                  warning:
                    description: Set once the game has been told that its match is at a limit.
                    nullable: true
                    properties:
                      endTime:
                        description: When the game's grace period is over.
                        format: date-time
                        type: string
                      limit:
                        description: "The limit that was reached: Empty or TooLong."
                        enum:
                        - Empty
                        - TooLong
                        type: string
                    required:
                    - endTime
                    - limit
                    type: object
                required:
                - startTime
                type: object
              message:
                description: The details of the reason.
                nullable: true
                type: string
              nodeCreated:
                description: When that node was created, for the scheduling NewestNode.
                format: date-time
                type: string
              nodeName:
                description: The node that runs the pod.
                type: string
              players:
                description: The players that a PlayFab game reports as connected.
                items:
                  type: string
                type: array
              ports:
                description: The ports at the address.
                items:
                  properties:
                    containerPort:
                      description: The number that the game listens on, where it is another.
                      format: int32
                      maximum: 65535.0
                      minimum: 1.0
                      type: integer
                    name:
                      description: The name from the spec.
                      type: string
                    podOnly:
                      description: >-
                        True if the port is open at the pod's own address only, and takes none of the
                        node's.
                      type: boolean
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
              reservedUntil:
                description: When a Reserved server turns Ready again. Without it, that is up to the game.
                format: date-time
                type: string
              sdkRefused:
                description: >-
                  The numbers of the latest SDK calls that were refused, so that a resent one is
                  refused too.
                items:
                  format: int64
                  type: integer
                type: array
              sdkSequence:
                description: The number of the game's last stored SDK call, so that a resent one counts once.
                format: int64
                type: integer
              shared:
                description: |-
                  True once someone whom the claims do not list has had a part in the match. The server then
                  outlives its last claim.
                type: boolean
              sidecarPorts:
                description: The node's ports that the sidecar takes under host networking.
                items:
                  format: int32
                  type: integer
                type: array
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
              url:
                description: Where players connect to a server that has an ingress.
                nullable: true
                type: string
              withheld:
                description: One word for why the server is not given out, and sells no more seats.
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
        - fieldPath: .spec
          message: >-
            only ingress, match and startTimeoutSeconds can change once the server has
            started; delete it and create it again
          rule: "!has(oldSelf.status) || !has(oldSelf.status.state) || oldSelf.status.state in ['Unhealthy', 'Shutdown'] || ((!has(self.spec.ports) || !has(oldSelf.spec.ports) || self.spec.ports.map(it, it.name) == oldSelf.spec.ports.map(it, it.name)) && (self.spec == oldSelf.spec || ((has(self.spec.revision) ? has(oldSelf.spec.revision) && self.spec.revision == oldSelf.spec.revision : !(has(oldSelf.spec.revision))) && (has(self.spec.sdk) ? has(oldSelf.spec.sdk) && self.spec.sdk == oldSelf.spec.sdk : !(has(oldSelf.spec.sdk))) && (has(self.spec.sdkServer) ? has(oldSelf.spec.sdkServer) && self.spec.sdkServer == oldSelf.spec.sdkServer : !(has(oldSelf.spec.sdkServer))) && (has(self.spec.playFab) && has(self.spec.playFab.titleID) ? has(oldSelf.spec.playFab) && has(oldSelf.spec.playFab.titleID) && self.spec.playFab.titleID == oldSelf.spec.playFab.titleID : !(has(oldSelf.spec.playFab) && has(oldSelf.spec.playFab.titleID))) && (has(self.spec.playFab) && has(self.spec.playFab.buildMetadata) && size(self.spec.playFab.buildMetadata) > 0 ? has(oldSelf.spec.playFab) && has(oldSelf.spec.playFab.buildMetadata) && size(oldSelf.spec.playFab.buildMetadata) > 0 && self.spec.playFab.buildMetadata == oldSelf.spec.playFab.buildMetadata : !(has(oldSelf.spec.playFab) && has(oldSelf.spec.playFab.buildMetadata) && size(oldSelf.spec.playFab.buildMetadata) > 0)) && (has(self.spec.ports) && size(self.spec.ports) > 0 ? has(oldSelf.spec.ports) && size(oldSelf.spec.ports) > 0 && self.spec.ports == oldSelf.spec.ports : !(has(oldSelf.spec.ports) && size(oldSelf.spec.ports) > 0)) && (has(self.spec.health) ? has(oldSelf.spec.health) && self.spec.health == oldSelf.spec.health : !(has(oldSelf.spec.health))) && (has(self.spec.counters) && size(self.spec.counters) > 0 ? has(oldSelf.spec.counters) && size(oldSelf.spec.counters) > 0 && self.spec.counters == oldSelf.spec.counters : !(has(oldSelf.spec.counters) && size(oldSelf.spec.counters) > 0)) && (has(self.spec.lists) && size(self.spec.lists) > 0 ? has(oldSelf.spec.lists) && size(oldSelf.spec.lists) > 0 && self.spec.lists == oldSelf.spec.lists : !(has(oldSelf.spec.lists) && size(oldSelf.spec.lists) > 0)) && (has(self.spec.scheduling) ? has(oldSelf.spec.scheduling) && self.spec.scheduling == oldSelf.spec.scheduling : !(has(oldSelf.spec.scheduling))) && (has(self.spec.eviction) ? has(oldSelf.spec.eviction) && self.spec.eviction == oldSelf.spec.eviction : !(has(oldSelf.spec.eviction))) && (has(self.spec.container) ? has(oldSelf.spec.container) && self.spec.container == oldSelf.spec.container : !(has(oldSelf.spec.container))) && (has(self.spec.template) && has(self.spec.template.metadata) && has(self.spec.template.metadata.labels) && size(self.spec.template.metadata.labels) > 0 ? has(oldSelf.spec.template) && has(oldSelf.spec.template.metadata) && has(oldSelf.spec.template.metadata.labels) && size(oldSelf.spec.template.metadata.labels) > 0 && self.spec.template.metadata.labels == oldSelf.spec.template.metadata.labels : !(has(oldSelf.spec.template) && has(oldSelf.spec.template.metadata) && has(oldSelf.spec.template.metadata.labels) && size(oldSelf.spec.template.metadata.labels) > 0)) && (has(self.spec.template) && has(self.spec.template.metadata) && has(self.spec.template.metadata.annotations) && size(self.spec.template.metadata.annotations) > 0 ? has(oldSelf.spec.template) && has(oldSelf.spec.template.metadata) && has(oldSelf.spec.template.metadata.annotations) && size(oldSelf.spec.template.metadata.annotations) > 0 && self.spec.template.metadata.annotations == oldSelf.spec.template.metadata.annotations : !(has(oldSelf.spec.template) && has(oldSelf.spec.template.metadata) && has(oldSelf.spec.template.metadata.annotations) && size(oldSelf.spec.template.metadata.annotations) > 0)) && (has(self.spec.template) && has(self.spec.template.spec) ? has(oldSelf.spec.template) && has(oldSelf.spec.template.spec) && self.spec.template.spec == oldSelf.spec.template.spec : !(has(oldSelf.spec.template) && has(oldSelf.spec.template.spec))))))"
    selectableFields:
    - jsonPath: .status.state
    - jsonPath: .status.nodeName
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: capacityreservations.roadstead.dev
spec:
  group: roadstead.dev
  names:
    categories:
    - roadstead
    kind: CapacityReservation
    plural: capacityreservations
    shortNames:
    - rcr
    singular: capacityreservation
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.fleet
      name: Fleet
      type: string
    - jsonPath: .spec.servers
      name: Servers
      type: integer
    - jsonPath: .status.held
      name: Held
      type: integer
    - jsonPath: .status.matched
      name: Matched
      type: integer
    - jsonPath: .status.unschedulable
      name: Unschedulable
      type: integer
    - jsonPath: .spec.from
      name: From
      priority: 1
      type: string
    - jsonPath: .spec.until
      name: Until
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          Node room that placeholder pods hold until a fleet's new servers take their
          places.
        properties:
          spec:
            description: How much room to hold, for whom, and when.
            properties:
              fleet:
                description: The Fleet, in this namespace, whose new servers get the room.
                maxLength: 63
                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                type: string
                x-kubernetes-validations:
                - message: cannot be changed
                  rule: self == oldSelf
              from:
                description: >-
                  An RFC 3339 time before which nothing is held. Without it, the reservation has
                  begun.
                format: date-time
                type: string
              servers:
                description: For how many servers to hold room, on top of those that have a node already.
                format: int32
                maximum: 10000.0
                minimum: 0.0
                type: integer
              until:
                description: An RFC 3339 time at which the room that no server has taken is released.
                format: date-time
                type: string
            required:
            - fleet
            - servers
            - until
            type: object
            x-kubernetes-validations:
            - fieldPath: .until
              message: must be after from
              rule: "!has(self.from) || self.from < self.until"
          status:
            default: {}
            description: What has become of the room.
            nullable: true
            properties:
              conditions:
                default: []
                description: >-
                  Ready is True while all room is held or matched, and otherwise says why it is
                  not.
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
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              held:
                default: 0
                description: Placeholders that hold room on a node now.
                format: int32
                type: integer
              matched:
                default: 0
                description: Placeholders whose room a server has taken. They are not made again.
                format: int32
                type: integer
              matchedSlots:
                default: ""
                description: >-
                  The numbers of the matched placeholders, such as 0-17,20, so that each counts
                  once.
                type: string
              observedGeneration:
                default: 0
                description: The generation of the spec that this status describes.
                format: int64
                type: integer
              unschedulable:
                default: 0
                description: Placeholders for which no usable node has room.
                format: int32
                type: integer
            type: object
        required:
        - spec
        title: CapacityReservation
        type: object
        x-kubernetes-validations:
        - message: metadata.name must be at most 52 lower-case letters, digits and inner hyphens
          rule: self.metadata.name.matches('^[a-z0-9]([-a-z0-9]{0,50}[a-z0-9])?$')
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: roadstead-agent-deletion
spec:
  matchConstraints:
    resourceRules:
    - apiGroups:
      - roadstead.dev
      apiVersions:
      - "*"
      operations:
      - DELETE
      resources:
      - fleets
      - capacityreservations
  validations:
  - expression: >-
      request.?options.?propagationPolicy.orValue('') != 'Orphan' &&
      request.?options.?orphanDependents.orValue(false) != true
    message: "--cascade=orphan is not supported: what Roadstead made for this object goes with it, though running matches finish"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: roadstead-agent-deletion
spec:
  policyName: roadstead-agent-deletion
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: roadstead-agent-warnings
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
    - apiGroups:
      - roadstead.dev
      apiVersions:
      - "*"
      operations:
      - CREATE
      - UPDATE
      - DELETE
      resources:
      - fleets
      - capacityreservations
  validations:
  - expression: >-
      request.operation == 'DELETE' ||
      object.?spec.?template.?spec.?template.?spec.?restartPolicy.orValue('Never') == 'Never'
    message: >-
      the pod's restartPolicy is always Never, since a restarted game would have lost
      its match
  - expression: request.?options.?propagationPolicy.orValue('') != 'Foreground'
    message: >-
      --cascade=foreground does not wait for servers or placeholders, since a match
      may last for hours
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: roadstead-agent-warnings
spec:
  policyName: roadstead-agent-warnings
  validationActions:
  - Warn
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: roadstead-agent-server-warnings
spec:
  failurePolicy: Ignore
  matchConstraints:
    objectSelector:
      matchExpressions:
      - key: roadstead.dev/fleet
        operator: DoesNotExist
    resourceRules:
    - apiGroups:
      - roadstead.dev
      apiVersions:
      - "*"
      operations:
      - CREATE
      resources:
      - gameservers
  validations:
  - expression: object.?spec.?template.?spec.?restartPolicy.orValue('Never') == 'Never'
    message: >-
      the pod's restartPolicy is always Never, since a restarted game would have lost
      its match
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: roadstead-agent-server-warnings
spec:
  policyName: roadstead-agent-server-warnings
  validationActions:
  - Warn
