# yaml-language-server: $schema=schemas/routes.json
# Routing rules, applied to each recipient. With none, a memo goes where its To line says and is
# held if that would cross from one organization to another. Try one with `mesh-bus explain FILE`.
#
# Any matching reject or hold wins. Else the first `to:` redirects, once, and never back to the
# sender. Only `cross_organizations` lifts the boundary.
#
#   rules:
#     - name: invoices-to-books
#       match: {subject: "*invoice*", from: "org:acme"}   # from, to, subject, type, priority, file
#       to: acme-books
#     - name: production-needs-me
#       match: {subject: "*production*"}    # globs, in any letter case; a list means any of them
#       action: hold                        # deliver (the default), hold or reject
#     - name: clients-may-write-to-us
#       match: {to: "org:studio"}
#       cross_organizations: true
rules:
