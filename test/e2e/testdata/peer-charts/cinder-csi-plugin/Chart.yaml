apiVersion: v2
name: openstack-cinder-csi
description: A stand-in for the chart of this name, with the names, labels and values that a migration meets.
version: 2.36.0
appVersion: v1.36.0
