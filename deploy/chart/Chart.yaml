apiVersion: v2
name: cleat
description: The cloud controller and the Cinder CSI driver for Kubernetes on OpenStack
type: application
version: 0.2.0
kubeVersion: ">=1.30.0-0"
keywords: [openstack, cloud-controller-manager, cinder, csi]
