# docs/deployment.md says how to use this.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [service.yaml, statefulset.yaml]
# The name gets a hash of the contents, so a changed file restarts the pod.
configMapGenerator:
  - name: mayhold
    files: [mayhold.conf]
images:
  - name: mayhold
    newName: registry.example.com/mayhold
    newTag: 0.1.0
