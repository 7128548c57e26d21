import json
import os

from clusters import kubeconfig


def test_of_several_files_the_first_names_the_cluster_as_for_kubectl(tmp_path):
    for name, port in (("staging", 1), ("prod", 2)):
        (tmp_path / f"{name}.crt").write_text("")
        server = {"server": f"https://127.0.0.1:{port}", "certificate-authority": f"{name}.crt"}
        document = {
            "current-context": name,
            "clusters": [{"name": name, "cluster": server}],
            "users": [{"name": name, "user": {"token": name}}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": name}}],
        }
        (tmp_path / name).write_text(json.dumps(document))
    both = f"{tmp_path / 'staging'}{os.pathsep}{tmp_path / 'prod'}"
    assert (kubeconfig.from_file(both).host, kubeconfig.default_namespace(both)) == ("https://127.0.0.1:1", "staging")
    assert kubeconfig.from_file(both, "prod").headers()["Authorization"] == "Bearer prod"
    assert kubeconfig.from_file(both).configuration.ssl_ca_cert == str(tmp_path / "staging.crt")
