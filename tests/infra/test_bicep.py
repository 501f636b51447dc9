"""The Bicep compiles with no warnings, and the compiled templates keep our promises."""

import json
import re
import shutil

import pytest

from tablecron.messaging.queues import TIERS
from tests.support.infra import EXIT_SECONDS, INFRA, run

pytestmark = pytest.mark.infra

DATA_ROLES = {
    "Storage Table Data Contributor": "0a9a7e1f-b9d0-4cc4-a60d-0319b160aaa3",
    "Storage Queue Data Contributor": "974c5e8b-45b9-4653-ba55-5f855dd0fb88",
    "Storage Blob Data Contributor": "ba92f5b4-2d11-453d-a403-e96b0029c9fe",
}


def build(path, command="build"):
    done = run("bicep", command, "--no-restore", "--stdout", path)
    assert done.stderr == ""
    return json.loads(done.stdout)


def evaluate(folder, expression):
    """Bicep evaluates a parameter file itself, which lets us call the functions."""
    (folder / "probe.bicep").write_text("param found array\noutput found array = found\n", encoding="utf-8")
    (folder / "probe.bicepparam").write_text(
        "using 'probe.bicep'\n"
        "import { accountNames, inEveryAccount } from 'accounts.bicep'\n"
        "import { azureQueueNames } from 'queues.bicep'\n"
        f"param found = {expression}\n",
        encoding="utf-8",
    )
    parameters = json.loads(build(folder / "probe.bicepparam", "build-params")["parametersJson"])
    return parameters["parameters"]["found"]["value"]


def only(template, kind):
    resources = template["resources"]
    listed = resources.values() if isinstance(resources, dict) else resources
    (found,) = [each for each in listed if each["type"].endswith(f"/{kind}")]
    return found


@pytest.fixture(scope="module")
def main():
    return build(INFRA / "azure/main.bicep")


@pytest.fixture(scope="module")
def storage():
    return build(INFRA / "azure/storage.bicep")


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(INFRA / "azure", tmp_path / "azure")


def test_container_apps_pass_the_newest_types_that_bicep_has(copy):
    source = (copy / "main.bicep").read_text(encoding="utf-8")
    source = re.sub(r"containerApps@[\w-]+", "containerApps@2024-02-02-preview", source)
    (copy / "main.bicep").write_text(re.sub(r"#disable-next-line.*", "", source), encoding="utf-8")
    assert only(build(copy / "main.bicep"), "containerApps")["apiVersion"] == "2024-02-02-preview"


def test_shared_keys_are_off(storage):
    assert only(storage, "storageAccounts")["properties"]["allowSharedKeyAccess"] is False


def test_the_nodes_have_exactly_the_three_data_roles(main, storage):
    grants = only(storage, "roleAssignments")
    assert sorted(storage["variables"]["dataRoles"]) == sorted(DATA_ROLES.values())
    assert grants["copy"]["count"] == "[length(variables('wanted'))]"
    assert "variables('wanted')[copyIndex()].role" in grants["properties"]["roleDefinitionId"]
    assert "Microsoft.Storage/storageAccounts" in grants["scope"]
    # The one other role in the deployment is another identity's.
    assert only(main, "roleAssignments")["properties"]["principalId"] == "[reference('puller').principalId]"


def test_one_scheduler_always_runs(main):
    (scheduler,) = [role for role in main["variables"]["roles"] if role["name"] == "scheduler"]
    scale = only(main, "containerApps")["properties"]["template"]["scale"]
    assert scheduler["min"] == 1
    assert scale["minReplicas"] == "[variables('roles')[copyIndex()].min]"


def test_a_replica_is_not_killed_before_it_has_drained(main):
    template = only(main, "containerApps")["properties"]["template"]
    period = template["terminationGracePeriodSeconds"]
    extra = re.fullmatch(r"\[add\(parameters\('shutdownGraceSeconds'\), (\d+)\)\]", period)
    setting = "'TABLECRON_SHUTDOWN_GRACE', 'value', format('{0}s', parameters('shutdownGraceSeconds'))"
    assert int(extra[1]) > EXIT_SECONDS
    assert setting in template["containers"]


def test_an_outage_of_storage_restarts_no_replica(main):
    containers = only(main, "containerApps")["properties"]["template"]["containers"]
    assert set(re.findall(r"'path', '([^']*)'", containers)) == {"/healthz"}
    assert "'Liveness'" in containers


def test_neither_blob_versioning_nor_an_account_scoped_key_is_on(storage):
    assert not re.search(r"isVersioningEnabled|keyType", json.dumps(storage))


def test_workers_scale_on_every_azure_queue_behind_theirs(copy):
    assert evaluate(copy, "azureQueueNames('Acme', ['default', 'mail'], 2)") == [
        f"acme-{queue}-{tier}{index}"
        for index in ("", "2")
        for tier in TIERS
        for queue in ("default", "mail")
    ]


def test_one_account_is_the_default_and_sixteen_the_most(main, storage):
    for template in (main, storage):
        count = template["parameters"]["accountCount"]
        assert (count["defaultValue"], count["minValue"], count["maxValue"]) == (1, 1, 16)
    passed = only(main, "deployments")["properties"]["parameters"]["accountCount"]
    assert passed == {"value": "[parameters('accountCount')]"}


def test_more_accounts_rename_none_and_fit_azures_rules(copy):
    name, unique = "elevenchars", "abcdefghijk27"
    calls = ", ".join(f"accountNames('{name}', '{unique}', {count})" for count in (1, 3, 16))
    one, three, most = evaluate(copy, f"[{calls}]")
    assert one == [name + unique]
    assert (most[:1], most[:3], len(set(most))) == (one, three, 16)
    assert all(re.fullmatch("[a-z0-9]{3,24}", each) for each in most)


def test_every_account_gets_every_role(copy, storage):
    source = (copy / "storage.bicep").read_text(encoding="utf-8")
    wanted = re.search("var wanted = (.*)", source)[1]
    found = evaluate(copy, wanted.replace("accountCount", "3").replace("dataRoles", "['a', 'b']"))
    assert found == [{"index": index, "role": role} for index in range(3) for role in "ab"]
    account = "variables('names')[variables('wanted')[copyIndex()].index]"
    grants = only(storage, "roleAssignments")
    assert account in grants["scope"]
    # Azure refuses a grant that it already has under another name.
    assert grants["name"] == (
        f"[guid(resourceId('Microsoft.Storage/storageAccounts', {account}), "
        "resourceId('Microsoft.ManagedIdentity/userAssignedIdentities', parameters('identityName')), "
        "variables('wanted')[copyIndex()].role)]"
    )


def test_workers_scale_on_the_queues_of_every_account(copy, main):
    found = evaluate(copy, "inEveryAccount(['home', 'more'], ['a', 'b'])")
    assert found == [{"account": account, "queue": queue} for account in ("home", "more") for queue in "ab"]
    rules = only(main, "containerApps")["properties"]["template"]["scale"]["rules"]
    assert "inEveryAccount(reference('storage').outputs.accounts.value, " in rules
    assert "'accountName', lambdaVariables('watched').account" in rules


def test_the_output_adds_every_account_but_home(copy, main):
    source = (copy / "storage.bicep").read_text(encoding="utf-8")
    commands = re.search(r"output addAccounts string\[\] = (.*)", source)[1]
    calls = ", ".join(commands.replace("names", names) for names in ("['home']", "['home', 'b', 'c']"))
    assert evaluate(copy, f"[{calls}]") == [[], ["tablecron accounts add b", "tablecron accounts add c"]]
    assert main["outputs"]["addAccounts"]["value"] == "[reference('storage').outputs.addAccounts.value]"
