"""The plugin that serves the components to other languages. A Python program never loads it."""

from gpufleet.engine.sdk import require

require("pulumi.provider.server", "_create_provider_resource ProviderServicer._construct_options")
require("pulumi.provider.server", "ProviderServicer._construct_response")
require("pulumi.resource", "DependencyResource DependencyProviderResource")
require("pulumi.runtime.rpc", "_special_sig_key _special_secret_sig _special_output_value_sig")
require("pulumi.runtime.settings", "_load_monitor_feature_support SETTINGS.rpc_manager")
require("pulumi.runtime._grpc_settings", "_GRPC_CHANNEL_OPTIONS")
require("pulumi.runtime.stack", "wait_for_rpcs")
