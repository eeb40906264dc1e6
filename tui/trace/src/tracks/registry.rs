//! Makes, from the table of tracks, the structs that have a field for each track.

/// Takes lines of the form `field: TrackType => KindPattern`, and defines `DecodedTracks`, `Tracks`
/// and `TrackSums`. Their methods call the method of the same name of each track, in the order of
/// the table. The patterns make one `match`, so a kind without a track does not compile.
macro_rules! tracks {
    ($($field:ident: $track:ty => $kinds:pat,)*) => {
        use wire::Event;

        use $crate::item::Item;
        use $crate::lane::Lane;
        use $crate::sums::merge::Merge;
        use $crate::tracks::budget::MemoryBudget;
        use $crate::tracks::canvas::Canvas;
        use $crate::tracks::decode::DecodeContext;
        use $crate::tracks::track::{Block, Decode, SliceContext, SumContext, Track};

        /// The events of one block, by track.
        #[derive(Default)]
        pub(crate) struct DecodedTracks {
            $(pub $field: <$track as Track>::Decoded,)*
        }

        impl DecodedTracks {
            /// Sends each event to its track.
            pub fn decode(events: &[Event], context: &mut DecodeContext<'_>) -> Self {
                let mut decoded = DecodedTracks::default();
                for event in events {
                    match event.kind {
                        $($kinds => decoded.$field.push(event, context),)*
                    }
                }
                $(decoded.$field.finish(context);)*
                decoded
            }

            pub fn bytes(&self) -> usize {
                0 $(+ self.$field.bytes())*
            }
        }

        /// The events of one slice, by track.
        #[derive(Default)]
        pub(crate) struct Tracks {
            $(pub $field: $track,)*
        }

        impl Tracks {
            pub fn gather(&mut self, blocks: &[Block<'_, DecodedTracks>], span: wire::measure::Span, budget: &mut MemoryBudget) {
                $(
                    let own = blocks.iter().map(|block| Block { process: block.process, decoded: &block.decoded.$field });
                    self.$field.gather(own, span, budget);
                )*
            }

            pub fn finish(&mut self) {
                $(self.$field.finish();)*
            }

            pub fn for_each_item(&self, context: SliceContext<'_>, window: wire::measure::Span, mut each: impl FnMut(Lane, Item)) {
                $(self.$field.for_each_item(context, window, &mut each);)*
            }

            pub fn paint(&self, context: SliceContext<'_>, canvas: &mut Canvas<'_>) {
                $(
                    self.$field.paint(context, canvas);
                    canvas.end_track();
                )*
            }

            pub fn sum(&self, sums: &mut TrackSums, context: &mut SumContext<'_>) {
                $(self.$field.sum(&mut sums.$field, context);)*
            }

            pub fn painted_events(&self) -> usize {
                0 $(+ self.$field.painted_events())*
            }

            pub fn bytes(&self) -> usize {
                0 $(+ self.$field.bytes())*
            }
        }

        /// The sums of some slices, by track.
        #[derive(Default, serde::Serialize, serde::Deserialize)]
        pub(crate) struct TrackSums {
            $(pub $field: <$track as Track>::Sums,)*
        }

        impl Merge for TrackSums {
            fn merge(&mut self, later: &Self) {
                $(Merge::merge(&mut self.$field, &later.$field);)*
            }

            fn seal(&mut self) {
                $(Merge::seal(&mut self.$field);)*
            }

            fn compact(&mut self) {
                $(Merge::compact(&mut self.$field);)*
            }
        }
    };
}

pub(super) use tracks;
