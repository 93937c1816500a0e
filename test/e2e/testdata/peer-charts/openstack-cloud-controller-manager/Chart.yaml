apiVersion: v2
name: openstack-cloud-controller-manager
description: A stand-in for the chart of this name, with the names, labels and values that a migration meets.
version: 2.36.0
appVersion: v1.36.0
