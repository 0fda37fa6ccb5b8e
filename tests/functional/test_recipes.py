"""The files of etc/recipes, each run by its own tool."""

import configparser
import json
import re
import shutil
import signal
from pathlib import Path

import yaml

from tests.functional.recipes import ONDEMAND, SPOT, RecipeTestCase, free_port
from watcher_preemptible_sandbox import configuration
from watcher_preemptible_sandbox.settings import LOOPBACK

# Debian's jar does not name all that TLS needs.
ZOOKEEPER = [Path(f"/usr/share/java/{name}.jar") for name in ("zookeeper", "netty-codec")]


class TestAnsible(RecipeTestCase):
    tool, program = "ansible", "ansible-playbook"

    def test_the_recipe(self):
        def up(flavor, fails=False):
            return self.run_tool(f"ansible-playbook spot.yaml -e spot_flavor={flavor}", fails)

        self.check_recipe(up)


class TestOpentofu(RecipeTestCase):
    tool, program = "opentofu", "tofu"

    def test_the_recipe(self):
        # The package files the provider under its former name.
        (provider,) = self.prefix.glob("plugins/*/*/openstack")
        mirror = self.directory / "mirror"
        namespace = mirror / "registry.opentofu.org" / "terraform-provider-openstack"
        shutil.copytree(provider, namespace / "openstack")
        settings = self.directory / "tofurc"
        settings.write_text(
            f'provider_installation {{\n  filesystem_mirror {{\n    path = "{mirror}"\n  }}\n}}\n'
        )
        self.variables |= {"TF_CLI_CONFIG_FILE": str(settings), "CHECKPOINT_DISABLE": "1"}
        self.run_tool("tofu init")

        def up(flavor, fails=False):
            return self.run_tool(f"./up -no-color -var spot_flavor={flavor}", fails)

        self.check_recipe(up)


class TestHeat(RecipeTestCase):
    tool, program = "heat", "heat-engine"
    # Heat looks for a flavor's name on the first page only.
    options = {"nova": {"api": {"max_limit": 1000}}}

    def test_the_recipe(self):
        self.start_heat()

        def up(flavor, fails=False):
            return self.run_tool(f"./up worker {flavor} {ONDEMAND}", fails)

        self.check_recipe(up)

    def start_heat(self):
        """Heat borrows the sandbox's database server and broker, and Nova's account."""
        settings, port = self.cloud.settings, free_port()
        self.cloud.databases.run("keystone", "CREATE OR REPLACE DATABASE heat CHARACTER SET utf8")
        account = configuration.service_account(settings, "nova")
        trustee = {key: value for key, value in account.items() if "project" not in key}
        options = configparser.ConfigParser(interpolation=None, default_section="")
        options.read_dict(
            {
                "DEFAULT": {"transport_url": settings.transport_url(), "num_engine_workers": 1},
                "database": {"connection": settings.database_url("heat")},
                "keystone_authtoken": account,
                "trustee": trustee,
                "clients_keystone": {"auth_uri": settings.url("keystone")},
                "paste_deploy": {"api_paste_config": self.prefix / "etc/heat/api-paste.ini"},
            }
        )
        with (self.directory / "heat.conf").open("w") as file:
            options.write(file)
        file = "--config-file heat.conf"
        self.run_tool(f"heat-manage {file} db_sync")
        engine = self.background(f"heat-engine {file} --debug")
        api = self.background(f"heat-wsgi-api --host {LOOPBACK} --port {port} -- {file}")
        self.addCleanup(engine.stop, signal.SIGTERM)  # A kill would leave its worker behind.

        keystone = self.cloud.admin.keystone
        body = {"service": {"name": "heat", "type": "orchestration"}}
        service = keystone.post("/services", body)["service"]["id"]
        self.addCleanup(keystone.delete, f"/services/{service}")
        url = f"http://{LOOPBACK}:{port}/v1/%(project_id)s"
        endpoint = {"service_id": service, "interface": "public", "url": url}
        keystone.post("/endpoints", {"endpoint": endpoint | {"region_id": configuration.REGION}})
        api.find("Available at")
        engine.find("Service .* is updated")


class TestNodepool(RecipeTestCase):
    tool, program = "nodepool", "nodepool-launcher"

    def test_the_recipe(self):
        if not all(map(Path.exists, ZOOKEEPER)):
            self.skipTest("needs Java and Debian's libzookeeper-java")
        text = (self.directory / "nodepool.yaml").read_text()
        self.config = yaml.safe_load(text.replace("spot.medium", SPOT)) | self.start_zookeeper()
        (provider,) = self.config["providers"]
        provider |= {"cloud": "alice", "rate": 0.1}
        for pool in provider["pools"]:  # The guests have no NIC.
            pool |= {"host-key-checking": False, "auto-floating-ip": False}
        self.write()
        clouds = yaml.safe_load(self.cloud.settings.clouds_yaml.read_bytes())
        clouds["clouds"]["alice"]["private"] = True
        (self.directory / "clouds.yaml").write_text(json.dumps(clouds))
        self.variables["OS_CLIENT_CONFIG_FILE"] = str(self.directory / "clouds.yaml")
        launcher = self.background("nodepool-launcher -f --no-webapp -c nodepool.yaml", "alice")

        self.wait_for_node("spot")
        first = self.the_server(SPOT)
        bobs = self.shelve_and_fill(first)

        # Only its age ends the shelved node. Then spot is refused, and on-demand preempts.
        (label,) = self.config["labels"]
        usual, label["max-ready-age"] = label["max-ready-age"], 1
        self.write()
        self.cloud.wait_for_status(first, "DELETED")
        label["max-ready-age"] = usual
        self.write()
        node = self.wait_for_node("ondemand")
        launcher.find("No valid host")
        self.the_server(ONDEMAND)
        self.assertEqual(1, len(self.gone(bobs)))

        # After its job, the next is on spot again.
        self.run_tool(f"nodepool -c nodepool.yaml delete {node}")
        self.wait_for_node("spot")
        self.the_server(SPOT)

    def write(self):
        (self.directory / "draft").write_text(json.dumps(self.config))
        (self.directory / "draft").replace(self.directory / "nodepool.yaml")

    def wait_for_node(self, pool):
        """Return a ready node of that pool, once it is the only one."""

        def nodepool(command):
            return self.run_tool(f"nodepool -c nodepool.yaml {command}")

        def only_one():
            table = nodepool("list --detail")
            if not (ready := re.search(rf"^\| (\d+) .*\| ready .*\| {pool} ", table, re.MULTILINE)):
                return None
            # Nodepool's count of ready nodes races with a launch, and may ask for a second.
            others = set(re.findall(r"^\| (\d+) .*\| ready ", table, re.MULTILINE)) - {ready[1]}
            for node in others:
                nodepool(f"delete {node}")
            quiet = not others and "worker" not in nodepool("request-list")
            return quiet and len(self.servers()) == 1 and ready[1]

        return self.wait_for(only_one, f"one node, in the pool {pool}", timeout=240)

    def start_zookeeper(self):
        """Return Nodepool's settings for it. Nodepool insists on TLS, and one key serves both."""
        port, pem = free_port(), str(self.directory / "both.pem")
        self.run_tool(
            f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN={LOOPBACK} -keyout key -out cert"
            f" -addext subjectAltName=IP:{LOOPBACK} && cat key cert > {pem}"
        )
        options = {
            "dataDir": self.directory / "zookeeper",
            "secureClientPortAddress": LOOPBACK,
            "secureClientPort": port,
            "serverCnxnFactory": "org.apache.zookeeper.server.NettyServerCnxnFactory",
            "ssl.keyStore.location": pem,
            "ssl.trustStore.location": pem,
            "admin.enableServer": "false",
        }
        (self.directory / "zoo.cfg").write_text("".join(f"{k}={v}\n" for k, v in options.items()))
        main = "org.apache.zookeeper.server.ZooKeeperServerMain"
        self.background(f"java -cp {':'.join(map(str, ZOOKEEPER))} {main} zoo.cfg")
        return {
            "zookeeper-servers": [{"host": LOOPBACK, "port": port}],
            "zookeeper-tls": {"cert": pem, "key": pem, "ca": pem},
        }
