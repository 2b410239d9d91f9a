apiVersion: v2
name: geminga-cluster
description: One Geminga cluster across zones, with its metastore, bookies, autorecovery and brokers
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.28.0-0"
