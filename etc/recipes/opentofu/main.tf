# One server, on spot if there is room. Apply it with ./up, which falls back to on-demand.
terraform {
  required_providers {
    openstack = {
      source = "terraform-provider-openstack/openstack"
    }
  }
}

variable "name" { default = "worker" }
variable "image" { default = "ubuntu" }
variable "network" { default = "private" }
variable "spot_flavor" { default = "spot.medium" }
variable "ondemand_flavor" { default = "ondemand.medium" }
variable "spot" { default = true }

resource "openstack_compute_instance_v2" "server" {
  name        = var.name
  image_name  = var.image
  flavor_name = var.spot ? var.spot_flavor : var.ondemand_flavor

  network {
    name = var.network
  }

  lifecycle {
    # The flavor is for a new server. Without this, each run would resize one that fell back.
    ignore_changes = [flavor_name, power_state]
  }
}
