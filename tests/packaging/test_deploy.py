"""The Kubernetes example and the Prometheus alert rules."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from ripplecast.streams.config.settings import create_settings
from support.real_logs import REPOSITORY_ROOT

DEPLOY_DIRECTORY = REPOSITORY_ROOT / "deploy"


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs Prometheus' promtool on PATH")
def test_each_alert_fires_on_its_fault_only():
    subprocess.run(["promtool", "test", "rules", Path(__file__).with_name("alerts_test.yml")], check=True)


@pytest.mark.kafka
def test_worker_with_the_pods_settings_passes_its_probes_and_exports_the_alerts_metrics(deployment, tmp_path):
    manifests = {item["kind"]: item for item in yaml.safe_load_all((DEPLOY_DIRECTORY / "kubernetes.yaml").read_text())}
    (container,) = manifests["StatefulSet"]["spec"]["template"]["spec"]["containers"]
    settings = {
        name.removeprefix("RIPPLECAST_").lower(): value for name, value in manifests["ConfigMap"]["data"].items()
    }
    mount_paths = [mount["mountPath"] for mount in container["volumeMounts"]]
    assert all(str(Path(settings[name]).parent) in mount_paths for name in ("state", "token_file"))

    (tmp_path / "token").write_text("secret")
    local = {"broker": deployment.overrides["broker"], "host": "127.0.0.1", "state": tmp_path / "state"}
    create_settings(**settings)  # rejects an unknown name, which the environment would not
    worker = deployment.add_worker().start(**settings | local | {"token_file": tmp_path / "token"})
    for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
        assert worker.http_get(container[probe]["httpGet"]["path"], Host="10.0.0.7:6066")[0] == 200
    _, exposition = worker.http_get("/metrics", Authorization="Bearer secret")
    assert "ripplecast_ready 1.0" in exposition
    used_names = set(re.findall(r"\bripplecast_\w+", (DEPLOY_DIRECTORY / "alerts.yml").read_text()))
    assert used_names <= set(re.findall(r"^# TYPE (\w+)", exposition, re.MULTILINE))
