apiVersion: v2
name: geminga-region
description: The lookup service that puts Geminga clusters behind one URL, with its metastore
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.28.0-0"
