//! Names the positions of letters that were stored without, as they are read to be shown.

use penstock_core::{Column, Letter};

use crate::Store;

impl Store {
    pub(super) async fn name_positions(&self, letters: &mut [Letter]) {
        let Some(names) = &self.0.names else {
            return;
        };
        while let Some(source) = letters.iter().find_map(|it| it.incident.named_by.clone()) {
            let is_ours = |it: &&mut Letter| it.incident.named_by.as_ref() == Some(&source);
            let ours = Vec::from_iter(letters.iter_mut().filter(is_ours));
            let ids = Column::from_iter(ours.iter().map(|it| &it.message().id));
            let positions = names.of(&source).await.name_all(&ids).await;
            for (index, letter) in ours.into_iter().enumerate() {
                let position = String::from_utf8_lossy(positions.bytes(index));
                letter.incident.set_position(position.into_owned());
            }
        }
    }
}
