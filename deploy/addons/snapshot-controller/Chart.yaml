apiVersion: v2
name: snapshot-controller
description: The VolumeSnapshot kinds and their controller
version: 0.1.0
