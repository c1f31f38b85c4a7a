folders: [memos/incoming, memos/outgoing, memos/archive]
