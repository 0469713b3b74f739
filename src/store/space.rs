//! Decides when a member's file is worth shrinking, and when it has room again.

#[derive(Clone, Copy)]
pub struct Space {
    /// The size of the file, which is what counts against the quota.
    pub size: i64,
    pub in_use: i64,
    pub quota: i64,
}

impl Space {
    /// etcd reuses free pages, and serves nothing while it defragments. So a file is left alone
    /// until it is large and half of it is free, or until it nears the quota.
    pub fn needs_defragmenting(self) -> bool {
        let free = self.size - self.in_use;
        match self.size >= self.quota - self.quota / 4 {
            true => free >= self.quota / 10,
            false => self.size >= self.quota / 4 && free >= self.size / 2,
        }
    }

    /// The margin keeps a cleared alarm from coming straight back.
    pub fn has_room(self) -> bool {
        self.size <= self.quota - self.quota / 10
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_large_file_with_much_to_gain_is_defragmented() {
        for (size, in_use, defragment, has_room) in [
            (200, 1, false, true),
            (250, 125, true, true),
            (700, 400, false, true),
            (750, 650, true, true),
            (900, 900, false, true),
            (910, 810, true, false),
            (1010, 900, true, false),
            (1010, 990, false, false),
        ] {
            let space = Space {
                size,
                in_use,
                quota: 1000,
            };
            let decided = (space.needs_defragmenting(), space.has_room());
            assert_eq!(decided, (defragment, has_room), "{in_use} of {size}");
        }
    }
}
