# The newest provider that Go can fetch is 4.25, and users get 4.34. These edits to its source give
# it the newer behaviour that gpufleet depends on. Each replaces every match of a regular expression.

# From 4.29, creating an object that exists fails, unless the resource is a patch or the provider has
# `upsertExistingObjects`. A preview hides that error, as 4.25 does already.
- file: pkg/await/await.go
  find: '(type CreateConfig struct \{)'
  put: '\1\n\tMayExist bool'
- file: pkg/await/await.go
  find: '(if c\.ServerSideApply) (\{\s+force :=)'
  put: '\1 && c.MayExist \2'
- file: pkg/provider/provider.go
  find: '(config := await\.CreateConfig\{)'
  put: '\1\n\t\tMayExist: k.upserts || kinds.IsPatchResource(urn, newInputs.GetKind()),'
- file: pkg/provider/provider.go
  find: '(type kubeProvider struct \{)'
  put: '\1\n\tupserts bool'
- file: pkg/provider/provider.go
  find: '(enableSecretMutable := func)'
  put: 'k.upserts = vars["kubernetes:config:upsertExistingObjects"] == "true"\n\t\1'

# From 4.29, every stack creates its objects under one and the same field manager.
- file: pkg/await/await.go
  find: '(metav1\.CreateOptions\{\s+FieldManager:) c\.FieldManager'
  put: '\1 "pulumi-kubernetes"'

# From 4.30, a Helm release keeps the nulls and the empty lists in its values.
- file: pkg/provider/helm_release.go
  find: '(SkipNulls: +)true'
  put: '\1false'
- file: pkg/provider/helm_release.go
  find: 'if allowNullValues \{'
  put: 'if true {'
