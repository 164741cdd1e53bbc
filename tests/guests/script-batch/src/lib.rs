penstock_sdk::export_batch_push_source!(script::Script);
