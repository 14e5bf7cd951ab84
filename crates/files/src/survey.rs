//! The first pass over each file, which finds its layout and gathers evidence on its columns.

use std::sync::Arc;

use datafusion_insert_new::Result;
use encoding_rs::Encoding;
use futures::{StreamExt, TryStreamExt, stream};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::format::Format;
use crate::infer::Findings;
use crate::input::Input;
use crate::layout::Layout;
use crate::options::Options;
use crate::problem::Problem;
use crate::values::{Evidence, Habits, Node};
use crate::{csv, json};

#[derive(Debug, Serialize, Deserialize)]
pub struct Survey {
    pub input: Input,
    #[serde(with = "crate::portable::encoding")]
    pub encoding: Option<&'static Encoding>,
    pub layout: Option<Layout>,
    /// By name in lower case.
    #[serde(with = "crate::portable::ordered_map")]
    pub columns: IndexMap<String, FileColumn>,
    pub habits: Habits,
    pub rows: u64,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct FileColumn {
    pub name: String,
    pub node: Node,
    pub seat: Seat,
}

/// Where a column's values are.
#[derive(Debug, Serialize, Deserialize)]
pub enum Seat {
    Position(usize),
    /// In the name of a folder.
    Folder(Option<String>),
}

pub async fn survey_all(inputs: Vec<Input>, format: Format, options: &Arc<Options>) -> Result<Arc<[Survey]>> {
    let surveys = stream::iter(inputs).map(|input| survey(input, format, options)).buffered(options.workers);
    Ok(surveys.boxed().try_collect::<Vec<_>>().await?.into())
}

async fn survey(input: Input, format: Format, options: &Arc<Options>) -> Result<Survey> {
    let mut encoding = options.encoding;
    let first_pass = async {
        match findings(&input, encoding, format, options).await {
            Err(Problem::Encoding { .. }) if encoding.is_none() => {
                encoding = Some(input.other_encoding().await?);
                let mut findings = findings(&input, encoding, format, options).await?;
                findings.warnings.push("the text is not UTF-8, and was read as Windows-1252; encoding => 'windows-1252' confirms that".into());
                Ok(findings)
            }
            other => other,
        }
    };
    let Findings { layout, columns, rows, mut warnings } =
        first_pass.await.map_err(|problem| problem.of(&input.name))?;
    let delimiter = match &layout {
        Some(Layout::Csv(layout)) => Some(layout.dialect.delimiter),
        _ => None,
    };
    warnings.extend(layout.is_none().then(|| "the file is empty, without even a header".to_owned()));
    let habits = Habits::new(
        options.decimal,
        options.date_order,
        delimiter,
        columns.iter().map(|(.., node)| &node.scalars),
    );
    let own = columns.into_iter().map(|(name, position, node)| FileColumn {
        name,
        node,
        seat: Seat::Position(position),
    });
    let mut columns: IndexMap<_, _> = own.map(|column| (column.name.to_lowercase(), column)).collect();
    for (name, value) in &input.partition {
        let mut evidence = Evidence::default();
        value.iter().for_each(|value| evidence.add(value, 1));
        let column =
            FileColumn { name: name.clone(), node: evidence.into(), seat: Seat::Folder(value.clone()) };
        columns.entry(name.to_lowercase()).or_insert(column);
    }
    Ok(Survey { input, encoding, layout, columns, habits, rows, warnings })
}

async fn findings(
    input: &Input,
    encoding: Option<&'static Encoding>,
    format: Format,
    options: &Arc<Options>,
) -> Result<Findings<Layout>, Problem> {
    let text = input.open(encoding).await?;
    Ok(match format {
        Format::Csv => csv::survey(text, options).await?.map_layout(|csv| Layout::Csv(csv.into())),
        Format::Json => json::survey(text, options).await?.map_layout(|json| Layout::Json(json.into())),
    })
}
