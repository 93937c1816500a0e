apiVersion: v2
name: network-policy
description: kube-network-policies, which enforces NetworkPolicy on any pod network
version: 0.1.0
