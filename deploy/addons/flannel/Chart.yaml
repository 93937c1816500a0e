apiVersion: v2
name: flannel
description: The pod network, over VXLAN
version: 0.1.0
