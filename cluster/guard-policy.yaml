# RBAC cannot limit a patch to some fields, and a pod's image is one of them. This leaves the guard its notes
# and nothing else. It needs Kubernetes 1.30: before that, `spotkeeper connect` leaves this file out.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: spotkeeper-guard
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - { apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes, pods] }
  matchConditions:
    # A drain must work even if its login was put in both groups.
    - name: by-the-guard
      expression: >-
        has(request.userInfo.groups) && 'spotkeeper-guard' in request.userInfo.groups
        && !('spotkeeper' in request.userInfo.groups)
  variables:
    - { name: notes, expression: "object.metadata.?annotations.orValue({})" }
    - { name: oldNotes, expression: "oldObject.metadata.?annotations.orValue({})" }
    - { name: labels, expression: "object.metadata.?labels.orValue({})" }
    - { name: oldLabels, expression: "oldObject.metadata.?labels.orValue({})" }
    # A drain that the guard may ask for has no deadline, and so stops no pod before its successor serves.
    - name: onlyItsOwnDrain
      expression: >-
        [variables.notes, variables.oldNotes].all(notes, !('spotkeeper.io/drain-order' in notes) || (
        notes['spotkeeper.io/drain-order'].contains('"origin":"guard"') &&
        notes['spotkeeper.io/drain-order'].matches(
        '^[{](("origin":"guard"|"cause":"[a-z -]+"|"(since|give_up_at)":[0-9.]+),?)+[}]$')))
    - name: itsKeys
      expression: >-
        request.resource.resource == 'pods' ? ['spotkeeper.io/deferred'] :
        !variables.onlyItsOwnDrain ? ['spotkeeper.io/deferral'] :
        ['spotkeeper.io/deferral', 'spotkeeper.io/drain-order', 'spotkeeper.io/drain-progress']
    - name: itsLabels
      expression: "'spotkeeper.io/drain-order' in variables.itsKeys ? ['spotkeeper.io/draining'] : []"
  validations:
    - message: spotkeeper's guard may change no spec, owner or finalizer
      expression: >-
        object.spec == oldObject.spec
        && object.metadata.?ownerReferences.orValue([]) == oldObject.metadata.?ownerReferences.orValue([])
        && object.metadata.?finalizers.orValue([]) == oldObject.metadata.?finalizers.orValue([])
    - message: spotkeeper's guard may change only its own annotations
      expression: >-
        variables.oldNotes.all(key, key in variables.itsKeys || key in variables.notes)
        && variables.notes.all(key, key in variables.itsKeys
        || (key in variables.oldNotes && variables.oldNotes[key] == variables.notes[key]))
    - message: spotkeeper's guard may change only its own label
      expression: >-
        variables.oldLabels.all(key, key in variables.itsLabels || key in variables.labels)
        && variables.labels.all(key, key in variables.itsLabels
        || (key in variables.oldLabels && variables.oldLabels[key] == variables.labels[key]))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: spotkeeper-guard
spec:
  policyName: spotkeeper-guard
  validationActions: [Deny]
