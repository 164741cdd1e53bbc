penstock_sdk::export_push_source!(script::Script);
