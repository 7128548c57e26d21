apiVersion: v2
name: nodemend
description: Finds broken Kubernetes machines and repairs them without making an outage worse
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0" # ValidatingAdmissionPolicy v1
