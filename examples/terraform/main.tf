# A private cluster from terraform-aws-eks, with a managed and a self-managed spot group, under spotkeeper.
# See docs/deploying.md#terraform.

terraform {
  required_providers {
    aws = {
      source  = "hashicorp/aws"
      version = ">= 6.28"
    }
  }
}

provider "aws" {
  # Or each apply of the self-managed group would take spotkeeper's tags off it.
  ignore_tags {
    key_prefixes = ["spotkeeper.io/"]
  }
}

variable "vpc_id" {
  type = string
}

variable "subnet_ids" {
  description = "Private subnets with NAT, in two zones or more."
  type        = list(string)
}

locals {
  instance_types = ["m5.large", "m5a.large", "m6i.large"]
}

module "eks" {
  source  = "terraform-aws-modules/eks/aws"
  version = "~> 21.19"

  name               = "prod"
  kubernetes_version = "1.34"
  vpc_id             = var.vpc_id
  subnet_ids         = var.subnet_ids

  enable_cluster_creator_admin_permissions = true

  addons = {
    coredns    = {}
    kube-proxy = {}
    vpc-cni    = { before_compute = true }
  }

  eks_managed_node_groups = {
    web = {
      capacity_type  = "SPOT"
      instance_types = local.instance_types
      min_size       = 1
      desired_size   = 3
      max_size       = 10
    }
  }

  self_managed_node_groups = {
    batch = {
      min_size     = 1
      desired_size = 2
      max_size     = 10

      use_mixed_instances_policy = true
      mixed_instances_policy = {
        instances_distribution = {
          on_demand_percentage_above_base_capacity = 0
          spot_allocation_strategy                 = "price-capacity-optimized"
        }
        launch_template = {
          override = [for type in local.instance_types : { instance_type = type }]
        }
      }
    }
  }
}

module "spotkeeper" {
  source = "../../terraform/stack"

  template = "${path.module}/packaged.yaml"
  node_role_arns = [
    module.eks.eks_managed_node_groups["web"].iam_role_arn,
    module.eks.self_managed_node_groups["batch"].iam_role_arn,
  ]
  parameters = {
    SubnetIds        = join(",", var.subnet_ids)
    SecurityGroupIds = module.eks.cluster_primary_security_group_id
  }
}

module "spotkeeper_prod" {
  source = "../../terraform/cluster"

  stack        = module.spotkeeper
  cluster_name = module.eks.cluster_name

  node_groups = {
    web = {
      name     = split(":", module.eks.eks_managed_node_groups["web"].node_group_id)[1]
      settings = { on-demand-base = 1 }
    }
  }

  autoscaling_groups = {
    batch = { name = module.eks.self_managed_node_groups["batch"].autoscaling_group_id }
  }
}

output "connect_command" {
  value = module.spotkeeper_prod.connect_command
}
