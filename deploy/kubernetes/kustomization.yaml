apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - gateway.yaml
  - engines.yaml
# Its name holds a hash of the file, so a change rolls the gateways.
configMapGenerator:
  - name: tokenweir
    files: [tokenweir.toml]
images:
  - name: tokenweir
    newName: registry.example.com/tokenweir
    newTag: 0.1.0
