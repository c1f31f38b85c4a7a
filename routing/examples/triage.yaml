# Sort memos by what they are about. The first `to:` that matches decides.
rules:
  - name: invoices-to-books
    match: {subject: ["*invoice*", "*receipt*"], from: ["org:harbor", operator]}
    to: harbor-books
  - name: alerts-to-infra
    match: {file: "ALERT-*.md"}
    to: harbor-infra
