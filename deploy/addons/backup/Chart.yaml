apiVersion: v2
name: backup
description: Saves etcd on a schedule
version: 0.1.0
