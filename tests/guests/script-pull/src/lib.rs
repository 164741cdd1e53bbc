penstock_sdk::export_source!(script::Script);
