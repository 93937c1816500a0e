apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: loadbalancerparameters.cleat.internal
spec:
  group: cleat.internal
  scope: Namespaced
  names:
    kind: LoadBalancerParameters
    listKind: LoadBalancerParametersList
    plural: loadbalancerparameters
    singular: loadbalancerparameters
    shortNames: [lbparams]
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Provider, type: string, jsonPath: .spec.provider}
        - {name: Internal, type: boolean, jsonPath: .spec.internal}
        - {name: Members, type: string, jsonPath: .spec.members}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          description: The settings of the load balancers of a GatewayClass, a Gateway or an IngressClass.
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              description: What a Gateway leaves out is taken from its class, and then from [LoadBalancer] in cloud.conf.
              properties:
                provider:
                  type: string
                  maxLength: 255
                  description: The Octavia provider, such as amphora. It is fixed at creation.
                layer4Provider:
                  type: string
                  maxLength: 255
                  description: The provider, such as ovn, of a Gateway that is created without an HTTP or HTTPS listener.
                flavorID:
                  type: string
                  maxLength: 255
                  description: The Octavia flavor. It is fixed at creation.
                availabilityZone:
                  type: string
                  maxLength: 255
                  description: The Octavia availability zone. It is fixed at creation.
                subnetID:
                  type: string
                  maxLength: 255
                  description: The subnet of the load balancer's own address. It is fixed at creation.
                memberSubnetID:
                  type: string
                  maxLength: 255
                  description: The subnet on which the load balancer reaches its members.
                internal:
                  type: boolean
                  description: With true, the load balancer gets no floating IP.
                floatingNetworkID:
                  type: string
                  maxLength: 255
                  description: The external network of a new floating IP.
                floatingSubnetID:
                  type: string
                  maxLength: 255
                  description: The external subnet of a new floating IP.
                keepFloatingIP:
                  type: boolean
                  description: With true, the floating IP stays in the project when the load balancer is deleted.
                sourceRanges:
                  type: array
                  maxItems: 5000
                  items: {type: string, format: cidr, maxLength: 49}
                  description: The clients that may connect, such as 192.0.2.0/24. Without any, all may.
                members:
                  type: string
                  enum: [NodePorts, Pods]
                  description: Where traffic is sent. The default is NodePorts. Pods needs a route to the pods' addresses.
                timeouts:
                  type: object
                  description: The listeners' time limits, in milliseconds.
                  properties:
                    clientData:
                      type: integer
                      minimum: 0
                      maximum: 2147483647
                      description: How long a client may be silent.
                    memberData:
                      type: integer
                      minimum: 0
                      maximum: 2147483647
                      description: How long a backend may be silent.
                    memberConnect:
                      type: integer
                      minimum: 0
                      maximum: 2147483647
                      description: How long connecting to a backend may take.
                shared:
                  type: boolean
                  description: With true, all Ingresses of an IngressClass get one load balancer. Gateways ignore it.
