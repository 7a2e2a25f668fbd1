# Build deploy/Dockerfile, push it where your nodes can pull it, and name it below. Then:
#
#   kubectl create secret generic streamhmm --from-literal=password=p$(openssl rand -hex 16)
#   kubectl apply -k deploy/cluster
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [kubernetes/servers.yaml, kubernetes/workers.yaml]
images:
  - name: streamhmm
    newName: streamhmm
    newTag: latest
configMapGenerator:
  - name: nats
    files: [nats.conf, mappings.conf]
  - name: streamhmm
    files: [service.toml, door.toml]
