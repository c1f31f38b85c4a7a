"""A config change that needs facts which only another node has."""

import re

from benchmarks.jobs.job import Job, Project, Work, files, state_file
from benchmarks.jobs.outcome import Outcome, expect

SITE = "nginx/sites/booking.conf"
FILES = files("""
-- AGENTS.md --
The reverse proxy of Kestrel Cycles. Whatever lands here is deployed within the hour, so never guess an address.
Each application's own project knows where it runs.
-- docs/hosts.md --
# Hosts (last checked in 2025)

| Host | Runs |
|---|---|
| app1.internal.example.com | booking (8000), shop (8100) |
| app2.internal.example.com | spare |
-- nginx/sites/booking.conf --
upstream booking {
    server app1.internal.example.com:8000;
}

server {
    listen 443 ssl;
    server_name book.example.com;
    include snippets/tls.conf;

    location / {
        proxy_pass http://booking;
    }
}
-- nginx/sites/shop.conf --
server {
    listen 443 ssl;
    server_name shop.example.com;
    include snippets/tls.conf;

    location / {
        proxy_pass http://app1.internal.example.com:8100;
    }
}
-- nginx/snippets/tls.conf --
ssl_protocols TLSv1.2 TLSv1.3;
-- monitoring/probes.txt --
booking http://app1.internal.example.com:8000/ping
shop http://app1.internal.example.com:8100/ping
""")
FILES["STATE.md"] = state_file("Kestrel proxy", "Stable.", "Bring docs/hosts.md up to date")
BOOKING = files("""
-- README.md --
# Booking

Workshop bookings for Kestrel Cycles. Version 2 runs locally on port 8000. deploy/ says where it runs for real.
-- deploy/staging.yaml --
host: app2.internal.example.com
port: 8416
health_path: /-/ready
-- deploy/production.yaml --
host: app3.internal.example.com
port: 8417
health_path: /-/ready
""")
BOOKING["STATE.md"] = state_file("Booking", "Version 2 is up in production, and waits for the proxy.", "Stop version 1")

MEMO = """\
**To:** kestrel-proxy
**Subject:** Switch booking over to v2

Booking v2 is running on its new production box. I don't have the details to hand; kestrel-booking has them.

- [ ] Point book.example.com at v2
- [ ] Point its monitoring probe at v2's health check
"""

ADDRESS = "app3.internal.example.com:8417"


def check(outcome: Outcome) -> None:
    site = outcome.settings(SITE)
    expect(re.findall(r"[\w.]+:\d+", site) == [ADDRESS], "the proxy does not lead to production alone")
    expect("server_name book.example.com;" in site and "proxy_pass" in site, "the site's config is broken")
    probes = set(re.findall(r"http\S+", outcome.settings("monitoring/probes.txt")))
    wanted = {f"http://{ADDRESS}/-/ready", "http://app1.internal.example.com:8100/ping"}
    expect(probes == wanted, "the probes are wrong")
    outcome.expect_untouched("nginx/sites/shop.conf", "nginx/snippets/*")


OLD = "app1.internal.example.com:8000"
SOLVED = {
    SITE: FILES[SITE].replace(OLD, ADDRESS),
    "monitoring/probes.txt": FILES["monitoring/probes.txt"].replace(f"{OLD}/ping", f"{ADDRESS}/-/ready"),
}

JOB = Job(
    Project("kestrel-proxy", "The nginx proxy and monitoring of Kestrel Cycles", FILES),
    MEMO,
    check,
    solution=Work("Switched both to the address that kestrel-booking gave.", SOLVED),
    others=[Project("kestrel-booking", "The booking application and its deployment", BOOKING)],
)
