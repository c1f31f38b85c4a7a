"""Tools of mesh.yaml for a node to be granted."""

import json


def grant(
    mesh,
    script='[ "$1" = --dry-run ] && echo "Would deploy" || { cat >> calls; echo >> calls; echo "Deployed $TOKEN"; }',
):
    """Three tools, one of each tier, that note their calls in a file in the home."""
    mesh.write(mesh.home / "tools/note", f"#!/bin/sh\n{script}\n").chmod(0o755)
    mesh.env["TOKEN"] = "the-tools-own-secret"
    tool = {"description": "A tool", "run": ["tools/note"], "env": ["TOKEN"], "dry_run": True}
    mesh.config["tools"] = {"look": tool | {"tier": "allow"}, "wipe": tool | {"tier": "deny"}, "deploy": dict(tool)}
    return {"tools": ["look", "wipe", "deploy"]}


def calls(mesh):
    return [json.loads(line) for line in (mesh.home / "calls").read_text().splitlines() if line]
