# A studio with several clients. Each client may talk with the studio, and never with another client.
rules:
  - name: clients-may-write-to-us
    match: {to: "org:studio"}
    cross_organizations: true
  - name: we-may-write-to-clients
    match: {from: "org:studio"}
    cross_organizations: true
