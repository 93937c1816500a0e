apiVersion: v2
name: metrics-server
description: The resource metrics that kubectl top and the autoscalers read
version: 0.1.0
