"""Writing and reading folders of attachments."""

FILES = {"logo.png": bytes(range(256)), "notes/m.md": b"**To:** books\n\n- [ ] No memo\n", "notes/empty": b""}


def put(folder, files=FILES):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def found(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def everything(folder):
    return sorted(path.name for path in folder.iterdir())
