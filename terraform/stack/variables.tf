variable "template" {
  description = "The path of template.yaml as `sam build` and `sam package` leave it, for this account and region."
  type        = string

  validation {
    condition     = can(regex("^s3://", yamldecode(file(var.template)).Resources.CoreLayer.Properties.ContentUri))
    error_message = "This is no packaged template. Run `sam build`, and then `sam package --resolve-s3 --output-template-file FILE`."
  }
}

variable "name" {
  description = "The stack's name."
  type        = string
  default     = "spotkeeper"

  validation {
    condition     = can(regex("^[A-Za-z][A-Za-z0-9-]{0,52}$", var.name))
    error_message = "A stack's name has up to 53 letters, digits and hyphens, and starts with a letter."
  }
}

variable "node_role_arns" {
  description = "The nodes' IAM roles. spotkeeper can launch instances with these and no others. A * stands for any characters."
  type        = list(string)

  validation {
    condition     = length(var.node_role_arns) > 0 && alltrue([for arn in var.node_role_arns : can(regex("^arn:aws[a-z-]*:iam::\\d{12}:role/.+$", arn))])
    error_message = "Give the ARN of at least one role, and no role's name or instance profile."
  }

  validation {
    condition     = length(join(",", distinct(var.node_role_arns))) <= 4096
    error_message = "CloudFormation takes 4,096 characters of node roles, which is about 50. Cover more with a pattern, such as arn:aws:iam::111122223333:role/*-eks-node-group-*."
  }
}

variable "parameters" {
  description = "The template's other parameters, by their names there. Join a list with commas."
  type        = map(string)
  default     = {}

  validation {
    condition     = !contains(keys(var.parameters), "NodeRoleArns")
    error_message = "Give NodeRoleArns as node_role_arns."
  }
}

variable "tags" {
  description = "Tags for the stack, which CloudFormation passes on to its resources."
  type        = map(string)
  default     = {}
}
