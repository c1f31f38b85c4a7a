# Risky requests wait for `mesh-bus approve`, and some are never delivered.
rules:
  - name: production-needs-me
    match: {subject: ["*production*", "*go live*"], to: "tag:infra"}
    action: hold
  - name: no-credentials-by-memo
    match: {subject: ["*password*", "*api key*"]}
    action: reject
