//! Between the messages of `roadstead.v1` and the allocation model. What comes in is validated.

use crate::allocation::{
    Allocation, DEFAULT_POLICY, Error, Expression, MetadataPatch, Operator, Port, Request,
    Selector, State,
};
use crate::proto::v1;

impl TryFrom<v1::AllocateRequest> for Request {
    type Error = Error;

    fn try_from(message: v1::AllocateRequest) -> Result<Self, Error> {
        let selectors = (message.selectors.into_iter().enumerate())
            .map(|(index, selector)| read_selector(index, selector))
            .collect::<Result<_, _>>()?;
        let v1::MetadataPatch {
            labels,
            annotations,
        } = message.metadata.unwrap_or_default();
        let request = Self {
            namespace: message.namespace,
            request_id: message.request_id,
            fleet: given(message.fleet),
            policy: given(message.policy).unwrap_or_else(|| DEFAULT_POLICY.into()),
            selectors,
            metadata: MetadataPatch {
                labels,
                annotations,
            },
        };
        request.validate()?;
        Ok(request)
    }
}

impl From<Request> for v1::AllocateRequest {
    fn from(request: Request) -> Self {
        let MetadataPatch {
            labels,
            annotations,
        } = request.metadata;
        Self {
            namespace: request.namespace,
            request_id: request.request_id,
            fleet: request.fleet.unwrap_or_default(),
            policy: request.policy,
            selectors: request.selectors.into_iter().map(Into::into).collect(),
            metadata: Some(v1::MetadataPatch {
                labels,
                annotations,
            }),
            timeout: None,
        }
    }
}

/// proto3 sends an unset string as an empty one.
pub(super) fn given(text: String) -> Option<String> {
    Some(text).filter(|text| !text.is_empty())
}

fn read_selector(index: usize, message: v1::Selector) -> Result<Selector, Error> {
    let read = |(position, term): (usize, v1::LabelExpression)| {
        let field = format!("selectors[{index}].matchExpressions[{position}].operator");
        Ok(Expression {
            operator: Operator::parse(&field, &term.operator)?,
            key: term.key,
            values: term.values.into_iter().collect(),
        })
    };
    let terms = message.match_expressions.into_iter().enumerate();
    Ok(Selector {
        match_labels: message.match_labels,
        match_expressions: terms.map(read).collect::<Result<_, Error>>()?,
    })
}

impl From<Selector> for v1::Selector {
    fn from(selector: Selector) -> Self {
        let write = |term: Expression| v1::LabelExpression {
            key: term.key,
            operator: term.operator.as_str().into(),
            values: term.values.into_iter().collect(),
        };
        Self {
            match_labels: selector.match_labels,
            match_expressions: selector.match_expressions.into_iter().map(write).collect(),
        }
    }
}

impl From<Allocation> for v1::Allocation {
    fn from(allocation: Allocation) -> Self {
        let state = match allocation.state {
            State::Allocated => v1::allocation::State::Allocated,
            State::Released => v1::allocation::State::Released,
        };
        let write = |Port { name, port }| v1::Port {
            name,
            port: port.into(),
        };
        Self {
            request_id: allocation.request_id,
            state: state.into(),
            cluster: allocation.cluster,
            region: allocation.region,
            game_server: allocation.game_server,
            address: allocation.address,
            ports: allocation.ports.into_iter().map(write).collect(),
            node_name: allocation.node_name,
        }
    }
}

impl TryFrom<v1::Allocation> for Allocation {
    type Error = Error;

    fn try_from(message: v1::Allocation) -> Result<Self, Error> {
        let state = match message.state() {
            v1::allocation::State::Allocated => State::Allocated,
            v1::allocation::State::Released => State::Released,
            v1::allocation::State::Unspecified => {
                return Err(Error::invalid(
                    "state",
                    "is not one that this version knows",
                ));
            }
        };
        let read = |v1::Port { name, port }| match u16::try_from(port) {
            Ok(port) => Ok(Port { name, port }),
            Err(_) => Err(Error::invalid("ports", format!("{port} is not a port"))),
        };
        Ok(Self {
            request_id: message.request_id,
            state,
            cluster: message.cluster,
            region: message.region,
            game_server: message.game_server,
            address: message.address,
            ports: message
                .ports
                .into_iter()
                .map(read)
                .collect::<Result<_, _>>()?,
            node_name: message.node_name,
        })
    }
}
