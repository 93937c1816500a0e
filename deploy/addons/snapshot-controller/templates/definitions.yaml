{{ include "snapshot.definition" (list "VolumeSnapshotClass" "Cluster" "vsclass" "vsclasses") }}
      additionalPrinterColumns:
        - {name: Driver, type: string, jsonPath: .driver}
        - {name: DeletionPolicy, type: string, jsonPath: .deletionPolicy}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          required: [driver, deletionPolicy]
          properties:
            driver: {type: string}
            deletionPolicy: {type: string, enum: [Delete, Retain]}
            parameters: {type: object, additionalProperties: {type: string}}
---
{{ include "snapshot.definition" (list "VolumeSnapshot" "Namespaced" "vs") }}
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: ReadyToUse, type: boolean, jsonPath: .status.readyToUse}
        - {name: Claim, type: string, jsonPath: .spec.source.persistentVolumeClaimName}
        - {name: RestoreSize, type: string, jsonPath: .status.restoreSize}
        - {name: Content, type: string, jsonPath: .status.boundVolumeSnapshotContentName}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [source]
              properties:
                source:
                  {{- include "snapshot.source" (list "persistentVolumeClaimName" "volumeSnapshotContentName") | nindent 18 }}
                volumeSnapshotClassName: {type: string, minLength: 1}
            status:
              type: object
              properties:
                boundVolumeSnapshotContentName: {type: string}
                creationTime: {type: string, format: date-time}
                readyToUse: {type: boolean}
                restoreSize: {x-kubernetes-int-or-string: true}
                volumeGroupSnapshotName: {type: string}
                error:
                  {{- include "snapshot.error" . | nindent 18 }}
---
{{ include "snapshot.definition" (list "VolumeSnapshotContent" "Cluster" "vsc" "vscs") }}
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: ReadyToUse, type: boolean, jsonPath: .status.readyToUse}
        - {name: DeletionPolicy, type: string, jsonPath: .spec.deletionPolicy}
        - {name: Namespace, type: string, jsonPath: .spec.volumeSnapshotRef.namespace}
        - {name: Snapshot, type: string, jsonPath: .spec.volumeSnapshotRef.name}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [driver, deletionPolicy, source, volumeSnapshotRef]
              x-kubernetes-validations:
                - rule: "!has(oldSelf.sourceVolumeMode) || (has(self.sourceVolumeMode) && self.sourceVolumeMode == oldSelf.sourceVolumeMode)"
                  message: sourceVolumeMode cannot be changed once it is set
              properties:
                driver: {type: string}
                deletionPolicy: {type: string, enum: [Delete, Retain]}
                source:
                  {{- include "snapshot.source" (list "volumeHandle" "snapshotHandle") | nindent 18 }}
                sourceVolumeMode: {type: string}
                volumeSnapshotClassName: {type: string}
                volumeSnapshotRef:
                  type: object
                  x-kubernetes-map-type: atomic
                  required: [namespace, name]
                  properties:
                    {{- range list "apiVersion" "kind" "namespace" "name" "uid" "resourceVersion" "fieldPath" }}
                    {{ . }}: {type: string}
                    {{- end }}
            status:
              type: object
              properties:
                snapshotHandle: {type: string}
                creationTime: {type: integer, format: int64}
                readyToUse: {type: boolean}
                restoreSize: {type: integer, format: int64, minimum: 0}
                volumeGroupSnapshotHandle: {type: string}
                error:
                  {{- include "snapshot.error" . | nindent 18 }}
